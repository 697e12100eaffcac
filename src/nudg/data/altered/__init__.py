"""Altered views of an image, which stand for other cameras, lights, stains and lenses."""
