"""Everything in a replay that calls a real model.

`fork` and `stepwise` are the model policies of the two live modes. They send through `client`,
which applies the user's `overrides`, `retries` failures and keeps to the `budget`.
"""
