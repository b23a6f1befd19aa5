"""Errors, files, limits and other plumbing that knows nothing of scene graphs."""
