"""Replaces secrets with placeholders before anything is written. Start at `redactor.py`.

A placeholder is a keyed digest, so different values stay different. A replay passes the candidate's
calls through the same redaction, so a redacted run still matches itself.
"""

from replay_engine.redaction.redactor import Redactor, redactor_for
from replay_engine.redaction.stored_runs import redact_run

__all__ = ["Redactor", "redact_run", "redactor_for"]
