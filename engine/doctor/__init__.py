"""Finds what would make a replay meaningless. `findings` lists every check and its remedy."""
