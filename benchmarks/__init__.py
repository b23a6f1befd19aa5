"""Timings at Scene-Graph-Benchmark's widths. See docs/performance.md."""
