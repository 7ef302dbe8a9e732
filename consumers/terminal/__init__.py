"""How runs, results and replays look in a terminal. Start at `printer`, which the rest use."""

STATUS_STYLES = {"ok": "green", "failed": "red", "incomplete": "yellow"}
