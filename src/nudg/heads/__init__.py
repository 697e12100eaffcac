"""Heads and their calibration, as functions of arrays. Nothing here knows of a run or a data set."""
