"""LlamaIndex: its tools, the state of its agent workflows, and its chat stores."""
