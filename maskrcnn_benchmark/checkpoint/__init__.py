"""Our checkpoint files, and Scene-Graph-Benchmark's and PySGG's."""
