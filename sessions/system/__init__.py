"""What several packages need of the operating system. Nothing here knows of sessions."""
