"""What is kept on disk so as not to be computed twice."""
