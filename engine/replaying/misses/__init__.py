"""What a replay does with a tool call or a value that has no recorded answer: `--on-miss`.

`policy` has the protocol and `chain` tries the sources in turn. `stubs`, `history` and `simulator`
are the sources that make an answer up. The replayer stores and labels whatever they decide.
"""
