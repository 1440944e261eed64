"""The user's commands that run at points in a turn, under Claude Code's contract."""
