"""The TOML files that users write: settings and scenarios."""

import os
import tomllib
from pathlib import Path
from typing import Any

from cellsight.errors import InputError

ScenarioChoice = str | os.PathLike[str]
"""A TOML file, or the name of a bundled one."""


def read_toml(file: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(file).read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(file, (error.strerror or "cannot be read").lower()) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(file, f"is not TOML: {error}") from None


def scenarios_in(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_scenario(choice: ScenarioChoice, folder: Path) -> dict[str, Any]:
    """`folder` holds a job's bundled ones."""
    bundled = scenarios_in(folder)
    if not (path := bundled.get(os.fspath(choice), Path(choice))).exists():
        raise InputError(choice, f"is no file, and not one of the scenarios {', '.join(bundled)}")
    return read_toml(path)
