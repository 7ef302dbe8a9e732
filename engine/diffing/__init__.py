"""Compares two runs and gives the verdict. Start at `verdicts.diff_runs`, which does this:

1. `context` settles the comparison level and the rules, and `align` pairs the two runs' steps.
2. `comparison` collects the differences that `steps`, `order`, `requests`, `samples` and `outputs`
   find. They compare values with `calls`, `json_diff` and `text`. `unjudged` adds what is unknown.
3. `verdicts` writes the result events, with `cost` and `headlines`.

`statistics` tests a whole replay's samples against noise. Nothing here reads or writes the log.
"""
