"""The file formats of predictions."""
