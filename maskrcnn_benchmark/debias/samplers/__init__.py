"""One training sampler per file."""
