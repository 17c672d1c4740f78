"""The `cellsight pseudonyms` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from cellsight.cli.options import Config
from cellsight.cli.screen import printable


def pseudonyms(
    subscribers: Annotated[
        list[str],
        Argument(metavar="IMSI|FILE...", help="IMSIs, or captures and tables to list whole."),
    ],
    config: Config = None,
) -> None:
    """Print each subscriber beside its pseudonym, to find out who one stands for.

    Example: cellsight pseudonyms outage.pcap | grep anon-3f6c
    """
    from cellsight import InputError, storms
    from cellsight.pseudonyms import Pseudonyms
    from cellsight.settings import load_settings

    key = Pseudonyms.of(load_settings(config, pseudonyms=True))
    assert key
    names: dict[str, None] = {}
    for given in subscribers:
        if given == "-" or Path(given).exists():
            for rows in storms.iter_records(given, pseudonyms=False):
                names |= dict.fromkeys(rows["subscriber"].drop_nulls().unique(maintain_order=True))
        elif (imsi := given.removeprefix("imsi-")).isdecimal():
            names[imsi] = None
        else:
            raise InputError(given, "is neither an IMSI nor a file")
    for name in names:
        print(printable(name), key.name(name))
