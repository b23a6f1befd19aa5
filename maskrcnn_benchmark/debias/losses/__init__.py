"""One predicate loss per file."""
