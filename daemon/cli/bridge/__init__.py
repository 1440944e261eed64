"""Carries an editor's ACP connection to the daemon."""
