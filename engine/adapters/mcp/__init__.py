"""Captures the MCP client, whether it is used directly or through a framework."""
