"""Faster R-CNN with a feature pyramid, with Scene-Graph-Benchmark's arithmetic."""
