"""Pages and tables of a model or a data set, and the means that every report shares."""
