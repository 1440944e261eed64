"""Claude Code's settings in turnd's terms."""

TOOL_NAMES = {
    "sh": "Bash",
    "read": "Read",
    "write": "Write",
    "edit": "Edit",
    "glob": "Glob",
    "grep": "Grep",
    "fetch": "WebFetch",
    "task": "Agent",
}
