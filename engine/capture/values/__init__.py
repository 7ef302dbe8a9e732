"""Stores Python values and exceptions as JSON with their types beside it, and rebuilds them."""
