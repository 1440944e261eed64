"""Takes variables out of a snapshot because of the text that they hold. docs/sandbox.md has the format."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any


def withhold(snapshot: bytes, is_forbidden: Callable[[str], bool], reason: str) -> bytes:
    """The snapshot with every variable that reaches a forbidden string listed as lost. Raises ValueError."""
    try:
        # The standard library's JSON, since a guest's strings may hold lone surrogates.
        document = json.loads(snapshot)
        heap, variables = document["heap"], document["variables"]
        tainted = _tainted_nodes(heap, is_forbidden)
        for name, value in list(variables.items()):
            if _reference(value) in tainted or (isinstance(value, str) and is_forbidden(value)):
                del variables[name]
                document["lost"][name] = reason
        for index in tainted:
            heap[index] = {}
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"the snapshot is malformed: {error!r}") from error
    return json.dumps(document, separators=(",", ":")).encode()


def _tainted_nodes(heap: list[Any], is_forbidden: Callable[[str], bool]) -> set[int]:
    referrers: defaultdict[int, list[int]] = defaultdict(list)
    pending = []
    for index, node in enumerate(heap):
        for value in _values(node):
            if (target := _reference(value)) is not None:
                referrers[index + target].append(index)
            elif isinstance(value, str) and is_forbidden(value):
                pending.append(index)
    tainted: set[int] = set()
    while pending:
        if (index := pending.pop()) not in tainted:
            tainted.add(index)
            pending += referrers[index]
    return tainted


def _values(node: Any) -> list[Any]:
    if isinstance(node, dict):
        return [*node, *node.values()]
    _kind, contents, *shape = node
    if not shape:
        return list(contents)
    prototype, _extensible, properties = shape
    return [*contents, prototype, *(value for key, _flags, *parts in properties for value in (key, *parts))]


def _reference(value: object) -> int | None:
    return value[0] if isinstance(value, list) and isinstance(value[0], int) else None
