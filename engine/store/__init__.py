"""Reads runs from a log or a suite."""
