"""The live parts of sessions, which can be dropped and rebuilt."""
