"""`sgg train`."""
