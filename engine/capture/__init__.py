"""The boundary that every nondeterministic call of an agent crosses, and the decorators onto it.

Start with `boundary`. `invocation` takes a Python call across it, and `tools`, `local_model` and
`inputs` are the public decorators and functions that use that. `values` stores their arguments and
results. Nothing here knows whether the run is being recorded or replayed.
"""
