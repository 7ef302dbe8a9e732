"""Writes suites, which are files of whole runs: `export` adds runs and `accept` renews them."""
