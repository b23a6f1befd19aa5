"""From a config to data, models and records."""
