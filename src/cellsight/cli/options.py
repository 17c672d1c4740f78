"""Arguments and options that both jobs share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from cellsight.tables import Reading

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
Method = Annotated[
    str | None,
    Option(metavar="default|paper", help="cellsight's own method, or the source paper's."),
]
Labels = Annotated[
    Path | None, Option(help="The labels, if they are not in labels.csv beside the recording.")
]
Assigned = Annotated[
    Path | None,
    Option(metavar="FILE", help="Find slice misuse, by a table (ue, slice) or a core capture."),
]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")]

Data = Annotated[
    Path | None, Option(metavar="DIR", help="The data folder, where what is found is kept.")
]
Config = Annotated[
    Path | None,
    Option("--config", "-c", metavar="FILE.toml", envvar="CELLSIGHT_CONFIG", help="Settings."),
]

Timezone = Annotated[
    str | None, Option(metavar="ZONE", help="Of times that name none, such as Europe/Paris. [UTC]")
]
Dates = Annotated[
    str | None, Option(metavar="day-first|month-first", help="How to read dates like 03/09/2021.")
]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="NAME=HEADER", help="A table's own name for a column. Repeatable."),
]
Pseudonyms = Annotated[
    bool, Option("--pseudonyms", help="Put a keyed pseudonym in place of each IMSI, SUCI and PEI.")
]
AlertFormat = Annotated[
    str | None, Option(metavar="json|ocsf|eve|cef", help="Of the --alerts file. [json]")
]


def how_to_read(
    format: str | None,
    timezone: str | None,
    dates: str | None,
    columns: list[str] | None,
    pseudonyms: bool = False,
) -> "Reading":
    from cellsight.tables import parse_mapping

    return {
        "format": format,
        "timezone": timezone,
        "dates": dates,
        "columns": parse_mapping(columns),
        "pseudonyms": pseudonyms or None,
    }
