"""The embedded log (`embedded.py`), and the SQLite handling that the spool shares with it."""
