"""The MCP client, through whichever framework it is used."""
