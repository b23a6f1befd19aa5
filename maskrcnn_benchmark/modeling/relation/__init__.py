"""The trained part of a model: features, pairs and fusion around a head, and decoding."""
