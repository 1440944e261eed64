"""Showing turns as plain text, JSON Lines or Markdown."""
