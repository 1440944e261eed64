"""Holds a turn's final answer to a JSON Schema. Importing this module loads the validator; call it in a thread."""

import re
from itertools import islice
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

MOST_FAULTS = 5
FAULT_CHARACTERS = 300
FENCE = re.compile(r"```(?:json)?\s*\n(.*)\n\s*```", re.DOTALL)


def fault_in_schema(schema: dict[str, Any]) -> str | None:
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
        root = Resource.from_contents(schema, DRAFT202012)
        _follow_references(root, Registry().resolver_with_root(root))
    except Unresolvable as error:
        return f"it refers to {error.ref[:FAULT_CHARACTERS]}, which is not in it"
    except SchemaError as error:
        return f"{error.json_path}: {error.message[:FAULT_CHARACTERS]}"
    except (RecursionError, TypeError, AttributeError):
        return "it is nested too deeply, or its $schema is not a URL"
    return None


def _follow_references(part: Resource[Any], resolver: Any) -> None:
    """Or one that leads nowhere would show only once the turn had been paid for."""
    if isinstance(part.contents, dict) and isinstance(reference := part.contents.get("$ref"), str):
        resolver.lookup(reference)
    for inner in part.subresources():
        _follow_references(inner, resolver.in_subresource(inner))


def check_answer(schema: dict[str, Any], answer: str) -> tuple[Any, str | None]:
    """The answer's value, and what is wrong with it."""
    fenced = FENCE.fullmatch(answer.strip())
    try:
        value = msgspec.json.decode(fenced[1] if fenced else answer)
        validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())  # which fetches nothing
        faults = list(islice(validator.iter_errors(value), MOST_FAULTS))
    except (msgspec.DecodeError, RecursionError) as error:
        return None, f"it is not JSON alone ({error})"
    except Unresolvable as error:
        return None, f"the schema refers to {error.ref}, which is not in it"
    return value, "; ".join(f"{fault.json_path}: {fault.message[:FAULT_CHARACTERS]}" for fault in faults) or None
