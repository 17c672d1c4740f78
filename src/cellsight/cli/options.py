"""Arguments and options that both jobs share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Inputs = Annotated[
    list[str],
    Argument(
        metavar="INPUT...", help="Files or folders, plain or compressed; - is standard input."
    ),
]

_OUT = Option(
    "--out", "-o", metavar="OUT", help="A .csv, .parquet or .jsonl file; - is standard output."
)
Out = Annotated[str, _OUT]
OptionalOut = Annotated[str | None, _OUT]

Model = Annotated[
    Path | None, Option(help="A model file from `train`, in place of the bundled one.")
]
