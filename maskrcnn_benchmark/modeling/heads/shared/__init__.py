"""Networks that several heads are built from."""
