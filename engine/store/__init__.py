"""Reads whole runs from a log or a suite. Start at `reader`, or at `assembler` to follow a log."""
