"""Results that are not tables: JSON figures, and the pages that show them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cellsight.errors import InputError


def check_folder(out: str | Path) -> None:
    """Before minutes of work, and not after."""
    if not Path(out).parent.is_dir():
        raise InputError(out, "cannot be written: its folder does not exist")


def write_json(content: Mapping[str, Any], out: str | Path) -> None:
    from cellsight.files import replacing

    with replacing(out) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


def report_page(out: Path, name: str) -> Path:
    """`out` is a folder, which is made, or it names the page. The JSON goes beside the page."""
    page = out.with_suffix(".html") if out.suffix in (".html", ".json") else out / f"{name}.html"
    page.parent.mkdir(parents=True, exist_ok=True)
    return page
