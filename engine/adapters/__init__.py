"""Adapters make a library's calls cross the boundary, so that its users need no decorators.

`registry` lists them all. An adapter is a module with a function that takes a library's module and
patches it through `patch.wrap`. It builds on `tools` for a framework's tool calls, `storage` for
its sessions and checkpoints, or `http.exchange` for a transport. `pydantic_ai` is a short example.
"""
