"""Typed containers, and box arithmetic."""
