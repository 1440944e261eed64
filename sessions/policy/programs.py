"""What is known of common programs: which only read, and which cannot do anything else.

`reads` is a guess that the jail enforces, so it may be generous. `is_inert` is relied on with no such help, so it
lists only programs that have no way to write a file or to run another program.
"""

import re

from sessions.policy import git
from sessions.policy.words import Part, has_option, is_literal, operands, unquote

# They open no file that an argument names.
PRINTERS = {"echo", "true", "false", ":", "pwd", "sleep", "tr", "seq", "basename", "dirname", "which", "uname", "exit"}
FILTERS = {"cat", "head", "tail", "grep", "egrep", "fgrep", "ls", "cut", "nl", "tac", "rev", "column", "stat"}
# Inert unless they are given one of these options, by letter or by name.
UNLESS: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(("grep", "egrep", "fgrep"), ("R", ("dereference-recursive",))),
    **dict.fromkeys(("wc", "du"), ("", ("files0-from",))),
    "sort": ("oT", ("output", "compress-program", "files0-from", "temporary-directory")),
    "rg": ("Lz", ("pre", "follow", "hostname-bin", "search-zip")),
    "date": ("sf", ("set", "file")),
}
READERS = {
    *PRINTERS,
    *FILTERS,
    *UNLESS,
    *("cd", "pushd", "popd", "printf", "test", "[", "[[", "read", "type", "set", "export", "continue", "break"),
    *("find", "fd", "tree", "file", "diff", "cmp", "comm", "uniq", "paste", "join", "fold", "expand", "expr", "ag"),
    *("sed", "awk", "jq", "yq", "od", "xxd", "hexdump", "strings", "base64", "zcat", "zgrep", "realpath", "readlink"),
    *("md5sum", "sha1sum", "sha256sum", "cksum", "nm", "objdump", "readelf", "cloc", "tokei", "bat", "whereis"),
    *("printenv", "whoami", "id", "nproc"),
}
WRITING_OPTIONS = {
    **dict.fromkeys(("sed", "yq"), ("i", ("in-place", "inplace"))),
    **dict.fromkeys(("sort", "tree"), ("o", ("output",))),
    "awk": ("i", ()),
    "fd": ("xX", ("exec", "exec-batch")),
}
FIND_WRITES = {"-delete", "-fprint", "-fprint0", "-fprintf", "-fls"}
FIND_RUNS = {"-exec", "-execdir", "-ok", "-okdir"}
XARGS_VALUES = {"-I", "-n", "-P", "-d", "-L"}
QUERIES = (
    r"[\w.+-]+ --version|go (version|env)|(node|npm) -v|(pip3? (list|show|freeze)|npm ls|gofmt -[ld])( [\w@./-]+)*"
)
PRINTS_LINES = r"(?:(?:\d+|\$)(?:,(?:\+?\d+|\$))?p;? ?)+"


def program_of(part: Part) -> str:
    return part.words[0] if part.words else ""


def reads(part: Part) -> bool:
    """Whether it looks as if it would work with nothing writable and no network."""
    part = part.unwrapped
    program, arguments = program_of(part), [unquote(word) for word in part.words[1:]]
    if not program or re.fullmatch(QUERIES, " ".join(part.words)):
        return True
    match program:
        case "git":
            return git.effect_of(part) == "reads"
        case "env":
            return not arguments
        case "command":
            return arguments[:1] == ["-v"]
        case "xargs":
            words = part.words[1:]
            while words and words[0].startswith("-"):
                words = words[2 if words[0] in XARGS_VALUES else 1 :]
            return program_of(ran := Part([], words)) not in ("xargs", "find") and reads(ran)
        case "find":
            started = [Part([], part.words[at + 2 :]) for at, word in enumerate(arguments) if word in FIND_RUNS]
            return FIND_WRITES.isdisjoint(arguments) and all(program_of(ran) in FILTERS | {"wc"} for ran in started)
        case "awk" if any(re.search(r"system *\(|print[^;{}]*[>|] *\"", argument) for argument in arguments):
            return False
    return program in READERS and not has_option(arguments, *WRITING_OPTIONS.get(program, ("", ())))


def is_inert(part: Part) -> bool:
    """Whether all it can do is to print its arguments, its input or the files that its arguments name."""
    program, written = program_of(part), part.words[1:]
    if part.assignments or not all(is_literal(word.replace("$?", "")) for word in written):
        return False
    arguments = [unquote(word) for word in written]
    match program:
        case "git":
            return git.effect_of(part) == "reads"
        case "sed":
            is_plain = arguments[:1] == ["-n"] and operands(arguments) == arguments[1:] != []
            return is_plain and bool(re.fullmatch(PRINTS_LINES, arguments[1]))
        case "uniq":
            return not operands(arguments) and "-" not in arguments  # a second operand is its output
        case "printf":
            return bool(arguments) and not arguments[0].startswith("-") and "%n" not in arguments[0]
        case "jq":
            return not any(re.search(r"\b(env|import|include)\b|\$ENV|^-\w*[fL]|^--from", word) for word in arguments)
    if program in UNLESS:
        return not has_option(arguments, *UNLESS[program])
    return program in PRINTERS or program in FILTERS
