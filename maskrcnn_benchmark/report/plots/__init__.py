"""The figures of a report, each drawn with matplotlib."""
