"""A user's JSON Schema as a Lark expression."""

import json

from mistral_triton.preprocessing.request.schemas import Schema, rewritten

# The formats that every supported llguidance enforces. Any other is only an annotation.
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
# The spacing that Mistral's models are trained on. It is fixed because llguidance 0.7.29 offers
# only fixed or endless whitespace.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def schema_rule(schema: Schema, *, lenient: bool = False) -> str:
    """`lenient` leaves out the keywords that llguidance lacks."""
    options = {**_SPACING, "lenient": lenient}
    return "%json " + json.dumps({**rewritten(schema, _modernise), "x-guidance": options})


def _modernise(schema: Schema) -> None:
    schema.pop("$schema", None)
    for keyword in [key for key, value in schema.items() if value is None and key != "const"]:
        del schema[keyword]
    if schema.get("format") not in _FORMATS:
        schema.pop("format", None)
    if isinstance(schema.get("required"), bool):  # draft 3
        del schema["required"]
    for bound in ("Minimum", "Maximum"):  # draft 4
        exclusive = schema.get(f"exclusive{bound}")
        if isinstance(exclusive, bool):
            del schema[f"exclusive{bound}"]
            if exclusive and bound.lower() in schema:
                schema[f"exclusive{bound}"] = schema.pop(bound.lower())
    if isinstance(schema.get("items"), list):  # draft 7
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.pop("additionalItems", True)
    if schema.get("uniqueItems") is False:
        del schema["uniqueItems"]
    # Zod and pydantic write this for every map, and it rules nothing out.
    if schema.get("propertyNames") in ({"type": "string"}, {}, True):
        del schema["propertyNames"]
