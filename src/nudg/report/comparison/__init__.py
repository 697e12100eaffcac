"""What a comparison found, as sentences, tables, plots and a page."""
