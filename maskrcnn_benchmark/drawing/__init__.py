"""Pictures of graphs, and videos."""
