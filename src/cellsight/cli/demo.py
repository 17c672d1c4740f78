"""The `cellsight demo` command."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from cellsight.cli.screen import printable, reading, show_table


def demo(
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="Where the report and tables go.")
    ] = Path("cellsight-demo"),
) -> None:
    """Run both jobs on bundled recordings, print the findings and write an HTML report.

    Example: cellsight demo --out demo
    """
    from cellsight.demo import ABOUT_CAPTURE, ABOUT_LOG, CAPTURE, CAVEAT, LOG, Demo, make_folder
    from cellsight.outputs.findings import incident_table, ue_table

    make_folder(out)
    with reading([str(CAPTURE), str(LOG)]) as sources:
        found = Demo.run(*sources)
    report = found.save(out)
    parts = {
        f"Signalling storms: {len(found.procedures):,} procedures": (
            ABOUT_CAPTURE,
            incident_table(found.incidents).drop("Behaviour", "Severity"),
        ),
        f"Slices: {len(found.verdicts):,} radio records": (ABOUT_LOG, ue_table(found.verdicts)),
    }
    for heading, (about, table) in parts.items():
        typer.secho(heading, bold=True)
        print(textwrap.fill(about, 80))
        show_table(table.columns, table.rows(), stderr=False)
    print(textwrap.fill(CAVEAT, 80))
    typer.secho(f"\nReport: {printable(report.resolve())}", bold=True)
