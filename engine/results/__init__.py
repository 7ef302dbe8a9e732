"""Folds a replay's result events into its current verdicts, groups and answer. Start at `tally`."""
