"""The files beside the images, which may give their labels or splits."""
