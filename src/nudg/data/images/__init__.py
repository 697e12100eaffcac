"""Decoding, the views that are cached, and augmentation."""
