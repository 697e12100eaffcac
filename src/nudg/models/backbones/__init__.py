"""Backbones from each library, behind one class."""
