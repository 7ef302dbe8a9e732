"""Keeps a candidate from the real world."""
