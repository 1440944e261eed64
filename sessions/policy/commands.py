"""Splitting a shell command into the simple commands that rules are matched against.

The grammar is not bash's own, and reads some input differently: a backslash at the start of a line, a backquote in
a here-document. So a script counts as understood only if it is made of the constructs listed here and every
character of it is accounted for. Anything else names its `doubt`, and no wildcard rule allows it.
"""

import os
import re
import time
from collections.abc import Iterator
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from sessions.policy.words import Part, unquote

# The parser needs time and memory that grow with the square of a long pipeline or a run of errors, and has a small
# fixed buffer for the markers of here-documents.
PARSE_SECONDS = 0.04  # of CPU; a real command takes a hundredth of that
MOST_OPERATORS = 300
MOST_HEREDOCS = 16
MOST_HEREDOC_BYTES = 768
MOST_NODES = 3_000
MOST_NESTED_SHELLS = 3
MOST_WRAPPER_WORDS = 12

COMMANDS = {"command", "declaration_command", "unset_command", "test_command"}
ASSIGNMENTS = {"variable_assignment", "variable_assignments"}
REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
SEQUENCES = {
    *("program", "list", "pipeline", "subshell", "compound_statement", "command_substitution"),
    *("process_substitution", "if_statement", "elif_clause", "else_clause", "while_statement", "do_group"),
}
FEEDERS = {"pipeline", "process_substitution", "heredoc_redirect", "herestring_redirect"}
UNDERSTOOD = {
    *("command", "declaration_command", "unset_command", "redirected_statement", "negated_command", "comment"),
    *("command_name", "word", "number", "string", "string_content", "raw_string", "concatenation", "file_descriptor"),
    *("simple_expansion", "expansion", "variable_name", "special_variable_name"),
    *("heredoc_start", "heredoc_body", "heredoc_content", "heredoc_end"),
    *SEQUENCES,
    *ASSIGNMENTS,
    *REDIRECTS,
}
# What the source of a node must look like for bash to read it as the grammar did.
SPELLING = {
    "word": re.compile(rb"(?:\\[^\n]|[^\s\\`$'\"<>|&;()])++"),
    "expansion": re.compile(rb"\$\{\w+\}"),
    "simple_expansion": re.compile(rb"\$(?:\w+|[-?$!#@*])"),
    "string_content": re.compile(rb"(?:\\.|\$(?![({\[\\])|[^\\`$\"])*+", re.DOTALL),
    "command_substitution": re.compile(rb"\$\((?!\().*|`[^`\\]*`", re.DOTALL),
    "compound_statement": re.compile(rb"\{\s.*", re.DOTALL),
    "subshell": re.compile(rb"\((?!\().*", re.DOTALL),
}
GAP_IN_LINE = re.compile(rb"(?:[ \t](?:\\\n)*)*")
GAP_BETWEEN_LINES = re.compile(rb"(?:[ \t](?:\\\n)*|\n)*")
DROPPED_DASH = re.compile(rb" +- +(?=\d*[<>])")  # the grammar loses the dash in `python - <<EOF`
HEREDOC = re.compile(rb"<<(?P<dash>-?) *(?P<quote>['\"]?)(?P<end>\w+)(?P=quote)(?=\s)[^\n\\'\"`$(]*\n")
HARMLESS_REDIRECT = re.compile(rb"\d*(?:[<>]& *(?:\d+|-)|(?:&?>>?|<) */dev/null)")

WRAPPERS = {
    *("builtin", "command", "doas", "env", "exec", "find", "ionice", "nice", "nohup", "setsid", "stdbuf", "sudo"),
    *("time", "timeout", "watch", "xargs"),
}
SHELLS = {"sh", "bash", "dash", "zsh", "eval"}


class Script:
    def __init__(self, command: str) -> None:
        self.parts: list[Part] = []
        self.files_written: list[str] = []  # by redirection, as they were written
        self.doubt = ""  # why matching the parts is not enough
        self.is_whole = False  # it parsed, and defines no function that could stand in for a program
        self._file_redirects: list[str] = []
        self._command = command
        self._source = command.encode()
        self._misread = True
        root = _parse(self._source)
        if not root:
            self.doubt = "it is too long to check against rules"
            return
        if root.has_error or re.search(rb"[\x00-\x08\x0b-\x1f]", self._source):
            self.doubt = "it could not be parsed"
        self.is_whole = not self.doubt
        nodes, pending = [], [root]
        while pending:
            nodes.append(node := pending.pop())
            pending += reversed(node.named_children)
        feeds = [_feeds_from(node) for node in nodes if node.type in FEEDERS]
        for node in nodes:
            self._collect(node, fed=any(start <= node.start_byte for start in feeds))
            self.doubt = self.doubt or self._doubt_about(node)
        self._misread = bool(self.doubt)
        if self._file_redirects and not self.doubt:
            self.doubt = f"it redirects from a file: {self._file_redirects[0][:200]}"

    def spellings(self, depth: int = MOST_NESTED_SHELLS) -> Iterator[str]:
        """Each way of writing each command that this may run, for deny rules."""
        commands = [part.words for part in self.parts]
        if self._misread:
            bare = re.sub(r"[<>]&? ?[\w/.-]+", " ", self._command)
            commands += [piece.split() for piece in set(re.split(r"[;&|\n()`{}]", bare))]
        yield from (part.text for part in self.parts)
        for words in filter(None, commands):
            words = [unquote(word) for word in words]
            yield " ".join(words)
            wrapped = os.path.basename(words[0]) in WRAPPERS
            for start, word in enumerate(words[: MOST_WRAPPER_WORDS if wrapped else 1]):
                program, arguments = os.path.basename(word), words[start + 1 :]
                yield " ".join([program, *arguments])
                if program in SHELLS and depth:
                    while arguments and arguments[0].startswith("-"):
                        del arguments[0]
                    yield from Script(" ".join(arguments)).spellings(depth - 1)
                    break

    def _bytes(self, node: Node) -> bytes:
        return self._source[node.start_byte : node.end_byte]

    def _text(self, node: Node) -> str:
        return self._bytes(node).decode(errors="replace")

    def _collect(self, node: Node, fed: bool) -> None:
        if node.type == "function_definition" or (node.type == "word" and b"\n" in self._bytes(node)):
            self.is_whole = False
        elif node.type in COMMANDS:
            part = Part([], [], fed)
            for child in node.children:
                if child.type in ASSIGNMENTS and not part.words:
                    part.assignments.append(self._text(child))
                elif child.type not in REDIRECTS:
                    part.words.append(self._text(child))
            if DROPPED_DASH.match(self._source, node.end_byte):
                part.words.append("-")
            self.parts.append(part)
        elif node.type in ASSIGNMENTS and node.parent and node.parent.type not in COMMANDS | ASSIGNMENTS:
            self.parts.append(Part([self._text(node)], []))
        elif node.type == "file_redirect" and not HARMLESS_REDIRECT.fullmatch(self._bytes(node)):
            target = node.child_by_field_name("destination")
            if target and b">" in self._source[node.start_byte : target.start_byte]:
                self.files_written.append(self._text(target))
            else:
                self._file_redirects.append(self._text(node))

    def _doubt_about(self, node: Node) -> str:
        if node.type not in UNDERSTOOD:
            return f"rules cannot see into its {node.type.replace('_', ' ')}"
        if node.type == "file_redirect" and len(node.children_by_field_name("destination")) > 1:
            return "it has arguments after a redirection"
        if node.type == "heredoc_redirect":
            return "" if self._is_plain_heredoc(node) else "its here-document may run commands"
        if node.type == "heredoc_body":
            return ""  # checked with its redirect
        spelling = SPELLING.get(node.type)
        if (spelling and not spelling.fullmatch(self._bytes(node))) or not self._has_plain_gaps(node):
            return f"rules cannot see into {self._text(node)[:200]!r}"
        return ""

    def _has_plain_gaps(self, node: Node) -> bool:
        """Whether only white space lies between the children, and a new line only where it ends a command."""
        children = node.children
        edges = [(left.end_byte, right.start_byte) for left, right in pairwise(children)]
        if node.type == "program":
            first, last = (children[0].start_byte, children[-1].end_byte) if children else (0, 0)
            edges += [(0, first), (last, len(self._source))]
        elif node.type == "comment":
            return node.start_byte == 0 or self._source[node.start_byte - 1] in b" \t\n"
        elif node.type in ("concatenation", "variable_assignment"):
            return all(start == end for start, end in edges)
        elif node.type == "redirected_statement" and edges and (dash := DROPPED_DASH.match(self._source, edges[0][0])):
            edges[0] = (dash.end(), edges[0][1])
        gap = GAP_BETWEEN_LINES if node.type in SEQUENCES or node.type == "string" else GAP_IN_LINE
        return all(gap.fullmatch(self._source, start, end) for start, end in edges)

    def _is_plain_heredoc(self, node: Node) -> bool:
        """Whether it ends where bash will end it, expands nothing, and hides no arguments of its command."""
        source = self._bytes(node)
        opening = HEREDOC.match(source)
        if not opening or node.child_by_field_name("argument"):
            return False
        body = source[opening.end() :]
        lines = [line.lstrip(b"\t") if opening["dash"] else line for line in body.split(b"\n")]
        return (
            lines[-1] == opening["end"]
            and lines.count(opening["end"]) == 1
            and self._source[node.end_byte : node.end_byte + 1] in (b"", b"\n")
            and bool(opening["quote"] or not re.search(rb"[`\\]|\$[({\[]", body))
        )


def _feeds_from(node: Node) -> int:
    """The offset from which on commands may get their input through this node."""
    return node.children[0].end_byte if node.type == "pipeline" and node.children[0].type != "|" else 0


def _parse(source: bytes) -> Node | None:
    """The syntax tree, or None if it would cost too much."""
    markers = sum(len(rest_of_line) + 8 for rest_of_line in re.findall(rb"<<(.{0,999})", source))
    if (
        sum(map(source.count, b"|&")) > MOST_OPERATORS
        or markers > MOST_HEREDOC_BYTES
        or source.count(b"<<") > MOST_HEREDOCS
    ):
        return None
    deadline = time.thread_time() + PARSE_SECONDS

    def read(offset: int, _: object) -> bytes:
        return source[offset : offset + 256] if time.thread_time() < deadline else b""

    root = Parser(Language(tree_sitter_bash.language())).parse(read).root_node
    return root if time.thread_time() < deadline and root.descendant_count <= MOST_NODES else None
