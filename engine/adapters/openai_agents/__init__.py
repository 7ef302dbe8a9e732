"""The OpenAI Agents SDK: its tools, its sessions and its trace exporter."""
