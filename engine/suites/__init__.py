"""Suites: whole runs in one Avro container, which can be committed and outlives any log."""

from replay_engine.store.suite import MAGIC, read_suite
from replay_engine.suites.writer import write_suite

__all__ = ["MAGIC", "read_suite", "write_suite"]
