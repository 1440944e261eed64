"""Finding, starting and stopping the daemon, and staying connected to it."""
