"""Scores of a network or a saved model, and its calibration."""
