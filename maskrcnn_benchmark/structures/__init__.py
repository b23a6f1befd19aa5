"""Typed containers, box arithmetic, and the few tools that every layer shares."""
