"""The Agent Connection Protocol, served as a view of the event log."""
