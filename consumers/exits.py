"""Exit codes. Where several apply, 2 beats 1 beats 3."""

OK = 0
DIVERGED = FAULT = 1
USAGE = 2
NO_ANSWER = 3

# What a shell reports for a process that SIGINT or SIGPIPE has ended.
INTERRUPTED = 130
BROKEN_PIPE = 141


def worst(*codes: int) -> int:
    return next((code for code in (USAGE, DIVERGED, NO_ANSWER) if code in codes), OK)
