"""What the commands share: flags, output and terminal-safe text. Cheap to import."""

from replay_engine.consumers.cli.flags import (
    common_options,
    json_option,
    replay_topic_option,
    results_topic_option,
    search_options,
    selection_options,
)
from replay_engine.consumers.terminal.output import (
    console,
    exit_code,
    print_json,
    reporting,
    warn,
    width,
)
from replay_engine.consumers.text import counted, local_time, one_line, safe, short_id

__all__ = [
    "common_options",
    "console",
    "counted",
    "exit_code",
    "json_option",
    "local_time",
    "one_line",
    "print_json",
    "replay_topic_option",
    "reporting",
    "results_topic_option",
    "safe",
    "search_options",
    "selection_options",
    "short_id",
    "warn",
    "width",
]
