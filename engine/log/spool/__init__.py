"""The spool, where events wait for Kafka. Start at `outbox.py`, which fills it and ships it."""
