"""The OpenAPI description, arranged for a page that needs nothing from the internet."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

Json = dict[str, Any]


class Entry(NamedTuple):
    name: str
    type: str
    description: str


class Operation(NamedTuple):
    method: str
    path: str
    description: str
    parameters: list[Entry]
    body: str | None
    answer: str


def operations(openapi: Json) -> dict[str, list[Operation]]:
    """By their first tag."""
    groups = defaultdict(list)
    for path, methods in openapi["paths"].items():
        for method, it in methods.items():
            status, answer = min(it["responses"].items())
            parameters = [_entry(one["name"], one["schema"]) for one in it.get("parameters", ())]
            groups[it.get("tags", ["Other"])[0]].append(
                Operation(
                    *(method.upper(), path, it.get("description", ""), parameters),
                    _content(it.get("requestBody", {})),
                    f"{status} {_content(answer) or ''}",
                )
            )
    return groups


def shapes(openapi: Json) -> dict[str, list[Entry]]:
    return {
        name: [_entry(*field) for field in schema.get("properties", {}).items()]
        for name, schema in openapi["components"]["schemas"].items()
    }


def _entry(name: str, schema: Json) -> Entry:
    default = schema.get("default")
    told = f" Default: {json.dumps(default)}." if default else ""
    return Entry(name, _type(schema), schema.get("description", "") + told)


def _content(message: Json) -> str | None:
    for media_type, content in message.get("content", {}).items():
        return _type(content["schema"]) if media_type == "application/json" else str(media_type)
    return None


def _type(schema: Json) -> str:
    match schema:
        case {"$ref": str(reference)}:
            return reference.rpartition("/")[2]
        case {"anyOf": choices}:
            return " | ".join(map(_type, choices))
        case {"enum": values}:
            return " | ".join(map(json.dumps, values))
        case {"items": items}:
            return f"[{_type(items)}]"
        case {"additionalProperties": dict(values)}:
            return f"{{name: {_type(values)}}}"
    return str(schema.get("format") or schema.get("type", "any"))
