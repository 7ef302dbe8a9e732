"""Reads chat messages in any dialect."""
