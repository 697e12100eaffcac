"""Teach a small student to answer as a saved model does."""
