"""The report as one HTML page, with the files beside it."""
