"""Processes that take a recorded run and hand back the candidate's events.

Only their parent touches the log, and only they import the candidate, so a worker can hang, crash
or give up its network without harm. `pool` is the parent's side, and `worker` the other.
"""
