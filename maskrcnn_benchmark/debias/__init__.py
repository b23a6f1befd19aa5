"""Methods against the long tail of predicates."""
