"""The `cellsight inspect` command."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from cellsight.cli.groups import with_groups
from cellsight.cli.options import How, Inputs, table_reading
from cellsight.cli.screen import printable, reading

_LISTED = 12
"""Addresses on the screen for one kind of function. The JSON has them all."""


@with_groups(how=table_reading)
def inspect(
    *,
    inputs: Inputs,
    as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False,
    how: How,
) -> None:
    """Say what a file holds, and what else to capture.

    Example: cellsight inspect core.pcap
    """
    from cellsight import inspection

    with reading(sources := inspection.sources_of(inputs, how)):
        contents = inspection.inspect(*sources, **how)
    if as_json:
        print(json.dumps(contents, indent=2))
        return
    for name, value in contents.items():
        title = name.replace("_", " ").capitalize().replace("Ues", "UEs")
        for line in _lines(name, value):
            print(f"{title:<19}{printable(line)}")
            title = ""


def _lines(name: str, value: Any) -> Iterator[str]:
    if name == "advice":
        yield from value
    elif isinstance(value, dict) and value:
        width = max(map(len, value)) + 2
        yield from (f"{key:<{width}}{_text(item)}" for key, item in value.items())
    else:
        yield _text(value)


def _text(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if not value:
        return "none"
    if isinstance(value, dict):
        return ", ".join(f"{count:,} {key}" for key, count in value.items())
    if isinstance(value, list):
        more = f" and {len(value) - _LISTED:,} more" if len(value) > _LISTED else ""
        return ", ".join(value[:_LISTED]) + more
    return str(value)
