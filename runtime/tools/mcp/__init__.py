"""The client that turns an MCP server's tools into Tickwork's tools."""
