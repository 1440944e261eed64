"""The MCP client. The SDK is loaded when a server is first used: only connection.py and what it imports need it."""
