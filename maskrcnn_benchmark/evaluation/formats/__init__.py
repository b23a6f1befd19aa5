"""The two file formats of predictions."""
