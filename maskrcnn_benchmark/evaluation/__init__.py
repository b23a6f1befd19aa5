"""Metrics, in NumPy alone, one image at a time."""
