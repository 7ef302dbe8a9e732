"""LangGraph: its storage, its control flow and the ids that it issues."""
