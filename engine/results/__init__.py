"""Folds result events into what stands for a replay."""
