"""Readers, statistics, word vectors, transforms and the loader."""
