"""The functions behind `nudg.train` and its fellows, which the commands call too."""
