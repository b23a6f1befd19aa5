"""All that reads or writes the formats of Scene-Graph-Benchmark and PySGG."""
