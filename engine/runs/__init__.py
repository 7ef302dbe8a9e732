"""Runs and their steps, as pure folds over trace events. Nothing here does I/O. Start at `run`."""
