"""The commands by subject. Each declares its help and arguments, and has a line in `parser.COMMANDS`."""
