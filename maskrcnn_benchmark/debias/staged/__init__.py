"""One method with stages per file."""
