"""Averages of a model's weights over training. They never change the updates."""
