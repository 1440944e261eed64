"""The folder that a session works in."""
