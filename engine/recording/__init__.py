"""Records runs. `@agent` starts a `Recorder`, which lets each call happen and reports it.

The `Journal` turns those reports into events, on the `Writer` thread, which appends them to the
log. Replays and imports write their runs through a `Journal` too.
"""
