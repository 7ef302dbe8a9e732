"""Reads chat messages, tools and parameters in any dialect. Start at `turns.py`."""
