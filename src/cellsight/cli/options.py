"""Arguments and options that both jobs share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cellsight.cli.groups import with_groups

How = Any
"""A job's `Reading`. Typer evaluates annotations, and that class would import Polars."""

Inputs = Annotated[
    list[str],
    Argument(metavar="INPUT", help="Files or folders, plain or compressed; - is standard input."),
]
_RECORDINGS = Argument(metavar="RECORDING", help="Folders with a labels.csv, or labelled files.")
Recordings = Annotated[list[str], _RECORDINGS]
OptionalRecordings = Annotated[list[str] | None, _RECORDINGS]

_OUT = Option(
    "--out", "-o", metavar="OUT", help="A .csv, .parquet or .jsonl file; - is standard output."
)
Out = Annotated[str, _OUT]
OptionalOut = Annotated[str | None, _OUT]
ModelOut = Annotated[Path, Option("--out", "-o", metavar="MODEL", help="The model file to write.")]
ScoresOut = Annotated[
    str | None, Option("--out", "-o", metavar="FILE.json", help="Write every figure here.")
]
PageOut = Annotated[
    Path,
    Option(
        "--out", "-o", metavar="FILE.html|DIR", help="The report. Its figures go beside it as JSON."
    ),
]

Model = Annotated[
    Path | None,
    Option(metavar="FILE", help="A model file from `train`, in place of the bundled one."),
]
Method = Annotated[
    str | None,
    Option(metavar="default|paper", help="cellsight's own method, or the source paper's."),
]
Labels = Annotated[
    Path | None,
    Option(metavar="FILE", help="The labels, if they are not in labels.csv beside the recording."),
]
FeatureLabels = Annotated[
    Path | None, Option("--labels", metavar="FILE", help="Add a label column from this table.")
]
Assigned = Annotated[
    Path | None,
    Option(metavar="FILE", help="Find slice misuse, by a table (ue, slice) or a core capture."),
]
ScoredModel = Annotated[
    Path | None, Option(metavar="FILE", help="Score this model, and train none.")
]
Bundled = Annotated[bool, Option("--bundled", help="Score the bundled model, and train none.")]
Folds = Annotated[int, Option(min=2, help="Into how many parts the recordings are dealt.")]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")]

Data = Annotated[
    Path | None, Option(metavar="DIR", help="The data folder, where what is found is kept.")
]
Config = Annotated[
    Path | None,
    Option("--config", "-c", metavar="FILE.toml", envvar="CELLSIGHT_CONFIG", help="Settings."),
]
Port = Annotated[
    int | None, Option(metavar="N", min=0, max=65535, help="0 takes any that is free. [8080]")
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


def table_reading(timezone: Timezone = None, dates: Dates = None, columns: Columns = None) -> How:
    from cellsight.tables import parse_mapping

    return {"timezone": timezone, "dates": dates, "columns": parse_mapping(columns)}


def with_pseudonyms(reading: Callable[..., How]) -> Callable[..., How]:
    """Without the option, the environment or the settings may still ask for them."""

    @with_groups(how=reading)
    def private_reading(how: How, pseudonyms: Pseudonyms = False) -> How:
        return how | {"pseudonyms": pseudonyms or None}

    return private_reading
