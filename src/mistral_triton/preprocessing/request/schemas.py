"""JSON Schemas as people write them: Python's type names, and older drafts."""

from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]

_TYPES = {
    **{
        name: name for name in ("array", "boolean", "integer", "null", "number", "object", "string")
    },
    **dict.fromkeys(("dict", "hashmap"), "object"),
    **dict.fromkeys(("list", "tuple", "arraylist"), "array"),
    **dict.fromkeys(("float", "double"), "number"),
    **dict.fromkeys(("int", "long"), "integer"),
    **dict.fromkeys(("str", "char"), "string"),
    "bool": "boolean",
}
_HOLD_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "contains", "additionalProperties"),
    *("propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}


def rewritten(schema: Any, rewrite: Callable[[Schema], None]) -> Any:
    """A copy with `rewrite` applied to each subschema, and never to data such as `default`."""
    if isinstance(schema, list):
        return [rewritten(item, rewrite) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _HOLD_SCHEMAS:
            copy[key] = rewritten(value, rewrite)
        elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            copy[key] = {name: rewritten(item, rewrite) for name, item in value.items()}
    rewrite(copy)
    return copy


def with_json_types(schema: Schema) -> Schema:
    result: Schema = rewritten(schema, _rename_type)
    return result


def _rename_type(schema: Schema) -> None:
    written = schema.get("type")
    names: list[Any] = written if isinstance(written, list) else [written]
    if not all(isinstance(name, str) for name in names):
        return
    if any(name.lower() in ("any", "") for name in names):
        del schema["type"]
        return
    renamed = [_TYPES.get(name.lower(), name) for name in names]
    schema["type"] = renamed if isinstance(written, list) else renamed[0]
