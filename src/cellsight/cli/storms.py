"""The `cellsight storms` commands."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from cellsight.cli.options import (
    AlertFormat,
    Columns,
    Dates,
    Inputs,
    Labels,
    Method,
    Model,
    OptionalOut,
    Out,
    Pseudonyms,
    Seed,
    Timezone,
    how_to_read,
)
from cellsight.cli.saving import check_folder, report_page, write_json
from cellsight.cli.screen import complain, reading, show_table, working

if TYPE_CHECKING:
    import polars as pl

    from cellsight.storms import Recipe
    from cellsight.storms.recordings import Reading

app = typer.Typer(
    help="Find signalling storms in core captures and XDR tables.", no_args_is_help=True
)

SHOWN_INCIDENTS = 200
"""More than a screen can usefully hold. Network incidents are always shown."""

Format = Annotated[
    str | None, Option(metavar="capture|table", help="In place of recognising it by its content.")
]
Interfaces = Annotated[
    list[str] | None,
    Option("--interface", metavar="N2|N4|SBI", help="Read only this one of a capture. Repeatable."),
]
Recordings = Annotated[
    list[str] | None,
    Argument(metavar="[RECORDING]...", help="Folders with a labels.csv, or captures and tables."),
]
Dataset = Annotated[
    str, Option(metavar="xdr|bearer|total", help="The paper's method: which time groups records.")
]
Selection = Annotated[
    str, Option(metavar="chi-square|anova|mutual-information", help="The paper's method: the test.")
]
FeatureCount = Annotated[
    int, Option("--features", min=2, max=15, help="The paper's method: how many to select.")
]
Classifier = Annotated[
    str | None,
    Option(
        metavar="naive-bayes|svm|forest",
        help="The paper's method: tune this one, in place of its forest of depth 2.",
    ),
]
Folds = Annotated[int, Option(min=2, help="How many ways to split the recordings.")]
Spells = Annotated[
    int, Option(min=1000, max=10_000_000, help="Busy innocents to simulate beside the recordings.")
]


@app.command(epilog="Example: cellsight storms records core.pcap -o procedures.csv")
def records(
    inputs: Inputs,
    out: Out,
    format: Format = None,
    interfaces: Interfaces = None,
    timezone: Timezone = None,
    dates: Dates = None,
    columns: Columns = None,
    pseudonyms: Pseudonyms = False,
) -> None:
    """Write one row for each registration, session and other procedure."""
    from cellsight import storms, tables

    how = _how(format, interfaces, timezone, dates, columns, pseudonyms)
    tables.check_output(out)
    with reading(inputs) as sources:
        tables.write_table(storms.iter_records(*sources, **how), out)


@app.command(epilog="Example: cellsight storms detect core.pcap --report report.html --pseudonyms")
def detect(
    inputs: Inputs,
    out: OptionalOut = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a report that needs no other file.")
    ] = None,
    alerts: Annotated[
        str | None, Option(metavar="FILE", help="Write each incident here as an alert.")
    ] = None,
    alert_format: AlertFormat = None,
    config: Annotated[
        Path | None,
        Option("--config", "-c", metavar="FILE.toml", help="Send the alerts to its outlets."),
    ] = None,
    model: Model = None,
    method: Method = None,
    format: Format = None,
    interfaces: Interfaces = None,
    timezone: Timezone = None,
    dates: Dates = None,
    columns: Columns = None,
    pseudonyms: Pseudonyms = False,
) -> None:
    """Find who is flooding the core, and whether it is an attack, a fault or a crowd."""
    from cellsight import storms, tables

    how = _how(format, interfaces, timezone, dates, columns, pseudonyms)
    if out:
        tables.check_output(out)
    find, dispatch = storms.detect, None
    if report:
        from cellsight.outputs.storm_report import report as find_and_report

        find = partial(find_and_report, out=report)
    if alerts or alert_format or config:
        from cellsight.outputs.dispatch import Dispatch

        dispatch = Dispatch(alerts, alert_format, config)
        how["pseudonyms"] = dispatch.pseudonyms or how["pseudonyms"]
    with reading(inputs) as sources:
        incidents = find(*sources, model=model, method=method, **how)
    if out:
        tables.write_table(incidents, out)
    show_incidents(incidents, stderr="-" in (out, alerts))
    if dispatch:
        dispatch.send(incidents)


@app.command(epilog="Example: cellsight storms features xdr.csv --method paper -o minutes.csv")
def features(
    inputs: Inputs,
    out: Out,
    method: Method = None,
    dataset: Dataset = "xdr",
    format: Format = None,
    interfaces: Interfaces = None,
    timezone: Timezone = None,
    dates: Dates = None,
    columns: Columns = None,
    pseudonyms: Pseudonyms = False,
) -> None:
    """Write what a method's model sees."""
    from cellsight import storms, tables

    how = _how(format, interfaces, timezone, dates, columns, pseudonyms)
    tables.check_output(out)
    with reading(inputs) as sources:
        rows = storms.iter_features(*sources, method=method, dataset=dataset, **how)
        tables.write_table(rows, out)


@app.command(epilog="Example: cellsight storms train recordings/ -o storms.model")
def train(
    out: Annotated[Path, Option("--out", "-o", help="The model file to write.")],
    inputs: Recordings = None,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Also a data folder's procedures, labelled by its marks."),
    ] = None,
    labels: Labels = None,
    method: Method = None,
    model: Annotated[Path | None, Option(help="The model to calibrate. [the bundled one]")] = None,
    false_alarms: Annotated[
        float, Option(min=0, max=1e9, help="False incidents allowed in 100,000 subscriber-days.")
    ] = 0.25,
    spells: Spells = 100_000,
    dataset: Dataset = "total",
    selection: Selection = "chi-square",
    feature_count: FeatureCount = 4,
    classifier: Classifier = None,
    folds: Folds = 5,
    seed: Seed = 0,
    format: Format = None,
    interfaces: Interfaces = None,
    timezone: Timezone = None,
    dates: Dates = None,
    columns: Columns = None,
) -> None:
    """Fit a model to labelled recordings; or, with no storm labelled, calibrate one."""
    from cellsight import storms
    from cellsight.store import Store
    from cellsight.store.marks import marked_recordings

    if not (inputs or data):
        raise typer.BadParameter("give a recording or --data")
    check_folder(out)
    with working("Training"):
        fitted = storms.train(
            *inputs or (),
            *marked_recordings(Store(data)) if data else (),
            labels=labels,
            method=method,
            recipe=_recipe(dataset, selection, feature_count, classifier),
            model=model,
            false_alarms=false_alarms,
            spells=spells,
            folds=folds,
            seed=seed,
            **_how(format, interfaces, timezone, dates, columns),
        )
    fitted.save(out)
    if calibrated := fitted.training_data.get("calibrated_on"):
        complain(
            f"No storm is labelled, so the input counts as normal traffic: on "
            f"{calibrated['subscriber_days']:,} subscriber-days of it, the threshold is "
            f"{fitted.metadata['threshold']:.6g}."
        )
    elif fitted.held_out:
        _show_scores(fitted.held_out, stderr=True)
    else:
        complain("Storms are labelled in only one recording, so none was held out and scored.")


@app.command(epilog="Example: cellsight storms evaluate recordings/ -o scores.json")
def evaluate(
    inputs: Recordings = None,
    out: Annotated[str | None, Option("--out", "-o", help="A JSON file for every figure.")] = None,
    labels: Labels = None,
    model: Annotated[Path | None, Option(help="Score this model, and train none.")] = None,
    bundled: Annotated[bool, Option("--bundled", help="Score the bundled model.")] = False,
    scenario: Annotated[str | None, Option(help="Score on this scenario, simulated.")] = None,
    method: Method = None,
    spells: Spells = 100_000,
    dataset: Dataset = "total",
    selection: Selection = "chi-square",
    feature_count: FeatureCount = 4,
    classifier: Classifier = None,
    folds: Folds = 5,
    seed: Seed = 0,
    format: Format = None,
    interfaces: Interfaces = None,
    timezone: Timezone = None,
    dates: Dates = None,
    columns: Columns = None,
) -> None:
    """Score a method on labelled recordings, each held out whole from its training."""
    from cellsight import storms

    if not (inputs or scenario):
        raise typer.BadParameter("give a recording or --scenario")
    if out:
        check_folder(Path(out))
    with working("Scoring"):
        scores = storms.evaluate(
            *inputs or (),
            labels=labels,
            model=model,
            method=method,
            bundled=bundled,
            scenario=scenario,
            recipe=_recipe(dataset, selection, feature_count, classifier),
            spells=spells,
            folds=folds,
            seed=seed,
            **_how(format, interfaces, timezone, dates, columns),
        )
    if out:
        write_json(scores, out)
    _show_scores(scores, stderr=out == "-")


@app.command(epilog="Example: cellsight storms simulate attacks -o attacks.parquet")
def simulate(
    scenario: Annotated[
        str, Argument(help="A TOML file, or day, hectic-day, attacks, outages or paper.")
    ],
    out: Out,
    labels: Annotated[str | None, Option(help="Also write a row for each subscriber here.")] = None,
    seed: Seed = 0,
) -> None:
    """Write a simulated network's procedures, each with its label."""
    from cellsight import storms, tables
    from cellsight.storms.recordings import Roster

    for path in filter(None, (out, labels)):
        tables.check_output(path)
    procedures, roster = storms.iter_simulation(scenario, seed=seed), Roster()
    with working("Simulating"):
        tables.write_table(roster.following(procedures) if labels else procedures, out)
    if labels:
        tables.write_table(roster.subscribers(), labels)


@app.command(epilog="Example: cellsight storms study -o study.html")
def study(
    inputs: Recordings = None,
    out: Annotated[
        Path, Option("--out", "-o", help="The HTML report. Its JSON goes beside it.")
    ] = Path("storm-study.html"),
    labels: Labels = None,
    seed: Seed = 0,
    format: Format = None,
    interfaces: Interfaces = None,
    timezone: Timezone = None,
    dates: Dates = None,
    columns: Columns = None,
) -> None:
    """Rerun the signalling paper's experiment, on recordings or on its scenario simulated."""
    from cellsight import storms
    from cellsight.outputs.storm_study import headline_table, write_study

    report = report_page(out, "study")
    complain("Fitting the paper's whole grid. It takes a few minutes.")
    how = _how(format, interfaces, timezone, dates, columns)
    with working("Fitting"):
        results = storms.study(*inputs or (), labels=labels, seed=seed, **how)
    write_study(report, results)
    write_json(results, report.with_suffix(".json"))
    table = headline_table(results)
    show_table(table.columns, table.iter_rows(), stderr=False)
    complain(f"Wrote {report} and {report.with_suffix('.json')}.")


def _how(
    format: str | None,
    interfaces: list[str] | None,
    timezone: str | None,
    dates: str | None,
    columns: list[str] | None,
    pseudonyms: bool = False,
) -> Reading:
    return {**how_to_read(format, timezone, dates, columns, pseudonyms), "interfaces": interfaces}


def _recipe(dataset: str, selection: str, count: int, classifier: str | None) -> Recipe:
    from cellsight.storms.paper.classifiers import PAPERS_CHOICE, Recipe

    parameters = None if classifier else PAPERS_CHOICE.parameters
    return Recipe(dataset, selection, count, classifier or PAPERS_CHOICE.classifier, parameters)


def show_incidents(incidents: pl.DataFrame, *, stderr: bool) -> None:
    import polars as pl

    if incidents.is_empty():
        complain("No incidents.")
        return
    is_offender = pl.col("kind") == "subscriber"
    shown = incidents.filter(~is_offender | (is_offender.cum_sum() <= SHOWN_INCIDENTS)).select(
        pl.col("detected_at").dt.to_string("%F %T"),
        pl.col("subscriber").fill_null("network"),
        "behaviour",
        "severity",
        "summary",
    )
    header = ("Detected (UTC)", "Who", "Behaviour", "Severity", "What happened")
    show_table(header, shown.iter_rows(), stderr=stderr)
    if len(shown) < len(incidents):
        complain(
            f"{len(incidents) - len(shown):,} more are not shown; a file from -o has them all."
        )


def _show_scores(scores: Mapping[str, Any], *, stderr: bool) -> None:
    def number(value: float | None, spec: str, unit: str = "") -> str:
        return "-" if value is None else f"{value:{spec}}{unit}"

    simulated = [it["name"] for it in scores["recordings"] if it["simulated"]]
    figures = {
        "Protocol": scores["protocol"],
        **({"Simulated": ", ".join(simulated)} if simulated else {}),
        "Offenders caught": f"{scores['caught']:,} of {scores['offenders']:,}",
        "Innocents accused": f"{scores['accused']:,} of {scores['innocents']:,}",
        "Balanced accuracy": number(scores["balanced_accuracy"], ".2%"),
        "Median delay": number(scores["median_delay_s"], ".1f", " s"),
        "The same, loops of up to 7 s": number(scores["median_delay_fast_loops_s"], ".1f", " s"),
        "False incidents": (
            f"{scores['false_incidents']:,} in {scores['subscriber_days']:,.1f} subscriber-days"
        ),
        "Incidents of unlabelled subscribers": f"{scores['incidents_of_unlabelled_subscribers']:,}",
        "Network incidents": ", ".join(
            f"{n:,} {name}" for name, n in scores["network_incidents"].items()
        )
        or "none",
    }
    show_table(("Measure", "Result"), figures.items(), stderr=stderr)
    show_table(
        ("Label", "Behaviour", "Subscribers", "Accused", "Median delay"),
        (
            (
                *(row["label"], row["behaviour"], f"{row['subscribers']:,}", f"{row['accused']:,}"),
                number(row["median_delay_s"], ".1f", " s"),
            )
            for row in scores["behaviours"]
        ),
        stderr=stderr,
    )
