"""Small modules and operators that know nothing of scene graphs."""
