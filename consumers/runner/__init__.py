"""Drives the replay consumer and the diff consumer: over a selection once, or continuously."""
