"""Google's Agent Development Kit: its tools, its services and its events."""
