"""Builders, the optimiser, and the training and inference loops."""
