"""Backbones, the networks built on them, and the saved model."""
