"""Defaults, loading and validation."""
