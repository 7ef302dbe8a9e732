"""How runs look in a terminal, and as JSON."""

STATUS_STYLES = {"ok": "green", "failed": "red", "incomplete": "yellow"}
