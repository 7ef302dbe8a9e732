"""Captures LangGraph's storage, interrupts and generated ids. Tools are in `adapters.langchain`."""
