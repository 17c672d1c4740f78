"""The `cellsight slices` commands."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from cellsight.cli import options
from cellsight.cli.saving import check_folder, report_page, write_json
from cellsight.cli.screen import complain, reading, show_table, working
from cellsight.cli.storms import show_incidents

if TYPE_CHECKING:
    import polars as pl

    from cellsight.live.misuse import FileRun

app = typer.Typer(help="Which kind of traffic each UE sends.", no_args_is_help=True)

_MAX_UES_SHOWN = 200

Format = Annotated[
    str | None,
    Option(
        "--format",
        metavar="FORMAT",
        help="srsran, srsue, amarisoft, log-get, mac-pcap, nr-scope, romes, records or kpi. "
        "[recognised from the content]",
    ),
]
Classes = Annotated[
    str | None,
    Option(metavar="URLLC,eMBB", help="The slices that the network has, if not all three."),
]
Recordings = Annotated[
    list[str],
    Argument(
        metavar="INPUT...", help="Folders with a recording and labels.csv, or labelled files."
    ),
]
Scenario = Annotated[
    str, Argument(help="A TOML file, or paper-1 to paper-6, lab, mixed or drive-test.")
]
Folds = Annotated[int, Option(min=2, help="Into how many parts the recordings are dealt.")]
SimulatedRuns = Annotated[int, Option(min=0, help="Simulated cells to train on as well.")]
Report = Annotated[
    Path,
    Option("--out", "-o", metavar="DIR", help="A folder for the HTML report and its JSON."),
]


@app.command()
def records(
    inputs: options.Inputs,
    out: options.Out,
    format: Format = None,
    timezone: options.Timezone = None,
    dates: options.Dates = None,
    columns: options.Columns = None,
    pseudonyms: options.Pseudonyms = False,
) -> None:
    """Read logs, MAC captures or tables into one row for each radio record.

    Example: cellsight slices records gnb.log -o records.parquet
    """
    from cellsight import slices, tables

    with reading(inputs) as sources:
        how = options.how_to_read(format, timezone, dates, columns, pseudonyms)
        tables.write_table(slices.iter_records(*sources, **how), out)


@app.command()
def classify(
    inputs: options.Inputs,
    out: options.OptionalOut = None,
    model: options.Model = None,
    method: options.Method = None,
    classes: Classes = None,
    explain: Annotated[bool, Option("--explain", help="Say what drove each verdict.")] = False,
    assigned: options.Assigned = None,
    incidents: Annotated[
        str | None, Option(metavar="OUT", help="A table for the incidents that --assigned finds.")
    ] = None,
    format: Format = None,
    timezone: options.Timezone = None,
    dates: options.Dates = None,
    columns: options.Columns = None,
    pseudonyms: options.Pseudonyms = False,
) -> None:
    """Give each record a verdict, URLLC, eMBB, mMTC or idle, and sum up each UE.

    Example: cellsight slices classify gnb.log -o verdicts.csv
    """
    from cellsight import slices, tables

    if explain and out is None:
        raise typer.BadParameter(
            "reasons are a column of the verdicts: give -o", param_hint="--explain"
        )
    if incidents is not None and assigned is None:
        raise typer.BadParameter("needs --assigned", param_hint="--incidents")
    misuse = assigned and _misuse_run(assigned, incidents)
    summary = slices.Summary()
    with reading(inputs) as sources:
        verdicts = (misuse or slices).iter_verdicts(
            *sources,
            model=model,
            method=method,
            classes=_split(classes),
            explain=explain,
            **options.how_to_read(format, timezone, dates, columns, pseudonyms),
        )
        if out is None:
            deque(map(summary.add, verdicts), maxlen=0)
        else:
            tables.write_table(map(summary.add, verdicts), out)
    _show_ues(summary.table(), stderr="-" in (out, incidents))
    if misuse:
        if incidents is not None:
            tables.write_table([misuse.incidents()], incidents)
        show_incidents(misuse.incidents(), stderr="-" in (out, incidents))


@app.command()
def features(
    inputs: options.Inputs,
    out: options.Out,
    method: options.Method = None,
    format: Format = None,
    timezone: options.Timezone = None,
    dates: options.Dates = None,
    columns: options.Columns = None,
    pseudonyms: options.Pseudonyms = False,
) -> None:
    """Write what a method's model sees of each record.

    Example: cellsight slices features gnb.log --method paper -o features.parquet
    """
    from cellsight import slices, tables

    with reading(inputs) as sources:
        how = options.how_to_read(format, timezone, dates, columns, pseudonyms)
        tables.write_table(slices.iter_features(*sources, method=method, **how), out)


@app.command()
def train(
    inputs: Recordings,
    out: Annotated[Path, Option("--out", "-o", metavar="MODEL", help="The model file to write.")],
    labels: options.Labels = None,
    method: options.Method = None,
    simulated_runs: SimulatedRuns = 150,
    seed: options.Seed = 0,
    format: Format = None,
    timezone: options.Timezone = None,
    dates: options.Dates = None,
    columns: options.Columns = None,
) -> None:
    """Fit a model on labelled recordings, and score it on ones held out.

    Example: cellsight slices train runs/* -o my.model
    """
    from cellsight import slices

    how = options.how_to_read(format, timezone, dates, columns)
    check_folder(out)
    with working("Training"):
        model = slices.train(
            *inputs, labels=labels, method=method, simulated_runs=simulated_runs, seed=seed, **how
        )
    model.save(out)
    if model.held_out:
        _show_scores(model.held_out, stderr=str(out) == "-")


@app.command()
def evaluate(
    inputs: Recordings,
    out: Annotated[
        str | None, Option("--out", "-o", metavar="OUT", help="A JSON file for every figure.")
    ] = None,
    labels: options.Labels = None,
    model: options.Model = None,
    bundled: Annotated[bool, Option("--bundled", help="Score the bundled model.")] = False,
    method: options.Method = None,
    classes: Classes = None,
    folds: Folds = 5,
    simulated_runs: SimulatedRuns = 150,
    seed: options.Seed = 0,
    format: Format = None,
    timezone: options.Timezone = None,
    dates: options.Dates = None,
    columns: options.Columns = None,
) -> None:
    """Score each labelled recording by a model trained on the others, or score a given model.

    Example: cellsight slices evaluate runs/* -o scores.json
    """
    from cellsight import slices

    check_folder(out or "-")
    with working("Scoring"):
        scores = slices.evaluate(
            *inputs,
            labels=labels,
            model=model,
            bundled=bundled,
            method=method,
            classes=_split(classes),
            folds=folds,
            simulated_runs=simulated_runs,
            seed=seed,
            **options.how_to_read(format, timezone, dates, columns),
        )
    if out is not None:
        write_json(scores, out)
    _show_scores(scores, stderr=out == "-")


@app.command()
def simulate(scenario: Scenario, out: options.Out, seed: options.Seed = 0) -> None:
    """Simulate a cell slot by slot, and write its records with their labels.

    Example: cellsight slices simulate paper-5 --seed 1 -o test5.parquet
    """
    from cellsight import slices, tables

    tables.write_table(slices.iter_simulation(scenario, seed=seed), out)


@app.command()
def study(
    out: Report,
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT]...", help="Labelled recordings. [the paper's tests, simulated]"),
    ] = None,
    labels: options.Labels = None,
    folds: Folds = 5,
    seed: options.Seed = 0,
    format: Format = None,
    timezone: options.Timezone = None,
    dates: options.Dates = None,
    columns: options.Columns = None,
) -> None:
    """Repeat the slice paper's experiment, under its split and with recordings held out.

    Example: cellsight slices study runs/* -o study
    """
    from cellsight import slices
    from cellsight.outputs.slice_study import study_table, write_study

    how = options.how_to_read(format, timezone, dates, columns)
    page = report_page(out, "study")
    with working("Studying"):
        results = slices.study(*inputs or (), labels=labels, folds=folds, seed=seed, **how)
    write_study(page, results)
    write_json(results, page.with_suffix(".json"))
    complain(f"Report: {page}")
    _show(study_table(results))


@app.command()
def compare(
    scenario: Scenario,
    inputs: Recordings,
    out: Report,
    labels: options.Labels = None,
    runs: Annotated[int, Option(min=1, help="How many times to run the scenario.")] = 12,
    seed: options.Seed = 0,
    format: Format = None,
    timezone: options.Timezone = None,
    dates: options.Dates = None,
    columns: options.Columns = None,
) -> None:
    """Compare a scenario's distributions with those of labelled recordings.

    Example: cellsight slices compare lab runs/* -o comparison
    """
    from cellsight import slices
    from cellsight.outputs.slice_study import comparison_table, write_comparison

    how = options.how_to_read(format, timezone, dates, columns)
    page = report_page(out, "comparison")
    with working("Comparing"):
        results = slices.compare(scenario, *inputs, labels=labels, runs=runs, seed=seed, **how)
    write_comparison(page, results)
    write_json(results, page.with_suffix(".json"))
    complain(f"Report: {page}")
    _show(comparison_table(results))


def _misuse_run(assigned: Path, incidents: str | None) -> FileRun:
    from cellsight import tables
    from cellsight.live.misuse import FileRun

    if incidents is not None:
        tables.check_output(incidents)
    return FileRun(assigned)


def _split(classes: str | None) -> list[str] | None:
    return None if classes is None else classes.split(",")


def _show(table: pl.DataFrame) -> None:
    show_table(table.columns, table.rows(), stderr=False)


def _show_ues(ues: pl.DataFrame, *, stderr: bool) -> None:
    naming = [name for name in ("source", "ue", "ue_id", "cell") if ues[name].count()]
    shares = ("confidence", "URLLC", "eMBB", "mMTC", "unfamiliar")
    shown = ues.top_k(_MAX_UES_SHOWN, by="records") if len(ues) > _MAX_UES_SHOWN else ues
    rows = (
        [
            *map(ue.get, naming),
            ue["slice"],
            *(_percent(ue[s]) for s in shares),
            f"{ue['records']:,}",
        ]
        for ue in shown.iter_rows(named=True)
    )
    show_table([*naming, "slice", *shares, "records"], rows, stderr=stderr)
    if len(shown) < len(ues):
        typer.echo(f"These are the busiest of {len(ues):,} UEs.", err=stderr)


def _show_scores(scores: Mapping[str, Any], *, stderr: bool) -> None:
    delays = scores["onset_delay_ms"]
    rows = (
        [
            name,
            f"{figures['support']:,}",
            *(_percent(figures[key], 2) for key in ("precision", "recall", "f1")),
            *(_rounded(delays.get(name, {}).get(key)) for key in ("median", "max")),
        ]
        for name, figures in scores["classes"].items()
        if figures["support"]
    )
    header = ["class", "data records", "precision", "recall", "F1", "median onset, ms", "slowest"]
    show_table(header, rows, stderr=stderr)
    figures = {
        "Protocol": scores["protocol"],
        "Balanced accuracy": _percent(scores["balanced_accuracy"], 2),
        "The same, over URLLC and eMBB": _percent(scores["two_class_balanced_accuracy"], 2),
        "Calibration error": _percent(scores["calibration_error"], 2),
        "False changes of class per UE-day": _rounded(scores["false_changes_per_ue_day"]),
        "Simulated recordings among those scored": _rounded(len(scores["simulated"]) or None),
    }
    for name, value in figures.items():
        if value:
            typer.echo(f"{name}: {value}", err=stderr)


def _percent(share: float | None, places: int = 0) -> str:
    return "" if share is None else f"{share:.{places}%}"


def _rounded(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"
