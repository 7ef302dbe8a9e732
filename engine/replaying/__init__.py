"""Replays a recorded run with a candidate.

`attempt` runs the candidate inside the `sandbox`, with a `Replayer` as the run's handler. The
replayer has one module for each decision: `matcher`, `model_policy`, `miss_policy`, `pacer` and
`debugger`. `live` holds what calls real models, and `in_process` is the public `replay_run`.
"""
