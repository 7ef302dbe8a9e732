"""Captures HTTP. `exchange` turns a request into a step, and each client has a module beside it."""
