"""Everything that is built on the engine: the two consumers, the command line and the views.

Start at `replay` and `diff`, the consumers, and then at `runner`, which drives them. `cli` and
`pytest_plugin` are the entry points, and nothing else imports them.
"""
