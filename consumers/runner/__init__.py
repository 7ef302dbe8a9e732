"""Drives the replay consumer and the diff consumer, for `run`, `run --follow` and `consume`.

Start at `session`, which opens the workers and the log for a `ReplayCommand` and hands the
consumers to the one loop in `loop`. A bounded replay and a continuous one differ in where their
runs come from (`sources`), and in whether the loop waits out a failure of the log.
"""
