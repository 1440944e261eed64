"""The JSON Schema of the socket's methods and events."""

from typing import Any, get_args

import msgspec

from protocol import VERSION
from protocol.events import Event
from protocol.methods import METHODS, StoreFailed

_ENVELOPE = {
    "sessionId": {"type": "string"},
    "seq": {"type": "integer", "minimum": 1, "description": "Rises with each event of the session."},
    "turnId": {"type": ["string", "null"], "description": "Null or absent if the event belongs to no turn."},
}


def protocol_schema() -> dict[str, Any]:
    """`methods` and `notifications` map each name to the schemas of its params and result, which are in `$defs`."""
    types = [Event, StoreFailed, *(kind for pair in METHODS.values() for kind in pair)]
    schemas, definitions = msgspec.json.schema_components(types, ref_template="#/$defs/{name}")
    schema_of = dict(zip(types, schemas, strict=True))
    for event in get_args(Event):
        definition = definitions[event.__name__]
        definition["properties"] = _ENVELOPE | definition["properties"]
        definition["required"] = ["sessionId", "seq", *definition["required"]]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"The _turnd/ methods and events of turnd {VERSION}",
        "methods": {
            name: {"params": schema_of[params], "result": schema_of[result]}
            for name, (params, result) in METHODS.items()
        },
        "notifications": {
            "_turnd/event": {"params": {"$ref": "#/$defs/Event"}},
            "_turnd/store_failed": {"params": schema_of[StoreFailed]},
        },
        "$defs": {"Event": schema_of[Event], **definitions},
    }
