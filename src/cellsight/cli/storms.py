"""The `cellsight storms` commands."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from cellsight.cli import options
from cellsight.cli.groups import with_groups
from cellsight.cli.options import How
from cellsight.cli.results import show_incidents, show_storm_scores
from cellsight.cli.saving import check_outputs, report_page, save_page, write_json, write_rows
from cellsight.cli.screen import complain, reading, show_frame, working

app = typer.Typer(
    help="Find signalling storms in core captures and XDR tables.", no_args_is_help=True
)

Dataset = Annotated[
    str, Option(metavar="xdr|bearer|total", help="The paper's method: which time groups records.")
]


@with_groups(how=options.table_reading)
def _reading(
    *,
    format: Annotated[
        str | None,
        Option(metavar="capture|table", help="In place of recognising it by its content."),
    ] = None,
    interfaces: Annotated[
        list[str] | None,
        Option(
            "--interface", metavar="N2|N4|SBI", help="Read only this one of a capture. Repeatable."
        ),
    ] = None,
    how: How,
) -> How:
    return how | {"format": format, "interfaces": interfaces}


_private_reading = options.with_pseudonyms(_reading)


def _fitting(
    labels: options.Labels = None,
    method: options.Method = None,
    spells: Annotated[
        int,
        Option(min=1000, max=10_000_000, help="Busy innocents to simulate beside the recordings."),
    ] = 100_000,
    dataset: Dataset = "total",
    selection: Annotated[
        str,
        Option(metavar="chi-square|anova|mutual-information", help="The paper's method: the test."),
    ] = "chi-square",
    features: Annotated[
        int, Option(min=2, max=15, help="The paper's method: how many to select.")
    ] = 4,
    classifier: Annotated[
        str | None,
        Option(
            metavar="naive-bayes|svm|forest",
            help="The paper's method: tune this one, in place of its forest of depth 2.",
        ),
    ] = None,
    folds: options.Folds = 5,
    seed: options.Seed = 0,
) -> dict[str, Any]:
    from cellsight.storms.paper.classifiers import PAPERS_CHOICE, Recipe

    parameters = None if classifier else PAPERS_CHOICE.parameters
    classifier = classifier or PAPERS_CHOICE.classifier
    return {
        "labels": labels,
        "method": method,
        "recipe": Recipe(dataset, selection, features, classifier, parameters),
        "spells": spells,
        "folds": folds,
        "seed": seed,
    }


@app.command()
@with_groups(how=_private_reading)
def records(inputs: options.Inputs, out: options.Out, how: How) -> None:
    """Write a row for each registration, session and other procedure.

    Example: cellsight storms records core.pcap -o procedures.csv
    """
    from cellsight import storms
    from cellsight.storms.reading import sources_of

    write_rows(partial(storms.iter_records, **how), sources_of(inputs, how), out)


@app.command()
@with_groups(how=_private_reading)
def detect(
    *,
    inputs: options.Inputs,
    out: options.OptionalOut = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a report that needs no other file.")
    ] = None,
    alerts: Annotated[
        str | None, Option(metavar="FILE", help="Write each incident here as an alert.")
    ] = None,
    alert_format: options.AlertFormat = None,
    config: Annotated[
        Path | None,
        Option("--config", "-c", metavar="FILE.toml", help="Send the alerts to its outlets."),
    ] = None,
    model: options.Model = None,
    method: options.Method = None,
    how: How,
) -> None:
    """Find who floods the core, and tell attacks from faults.

    Example: cellsight storms detect core.pcap --report report.html --pseudonyms
    """
    from cellsight import InputError, storms, tables
    from cellsight.pseudonyms import Pseudonyms
    from cellsight.storms.reading import sources_of

    if out and out.lower().endswith((".html", ".htm")):
        raise InputError(
            out, "-o writes a .csv, .parquet or .jsonl table: for a page, use --report"
        )
    find, dispatch = storms.detect, None
    if report:
        from cellsight.outputs.storm_report import report as find_and_report

        find = partial(find_and_report, out=report)
    if alerts or alert_format or config:
        from cellsight.outputs.dispatch import Dispatch

        dispatch = Dispatch(alerts, alert_format, config)
        how["pseudonyms"] = dispatch.pseudonyms or how["pseudonyms"]
    sources = sources_of(inputs, how)
    read = [config, model, *(source.path for source in sources)]
    check_outputs(tables=[out], others=[alerts, report], inputs=read)
    with reading(sources):
        incidents = find(*sources, model=model, method=method, **how)
    if out:
        tables.write_table(incidents, out)
    show_incidents(incidents, stderr="-" in (out, alerts))
    if report:
        has_names = incidents["subscriber"].count() and not Pseudonyms.find(how["pseudonyms"])
        advice = " It names subscribers: add --pseudonyms for one to send on." if has_names else ""
        complain(f"Wrote {report}.{advice}")
    if dispatch:
        dispatch.send(incidents)


@app.command()
@with_groups(how=_private_reading)
def features(
    *,
    inputs: options.Inputs,
    out: options.Out,
    method: options.Method = None,
    dataset: Dataset = "xdr",
    labels: options.FeatureLabels = None,
    how: How,
) -> None:
    """Write what a method's model sees.

    Example: cellsight storms features xdr.csv --method paper -o minutes.csv
    """
    from cellsight import storms
    from cellsight.storms.reading import sources_of

    rows_of = partial(storms.iter_features, method=method, dataset=dataset, labels=labels, **how)
    write_rows(rows_of, sources_of(inputs, how), out, labels)


@app.command()
@with_groups(fitting=_fitting, how=_reading)
def train(
    *,
    inputs: options.OptionalRecordings = None,
    out: options.ModelOut,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Also a data folder's procedures, labelled by its marks."),
    ] = None,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="The model to calibrate. [the bundled one]")
    ] = None,
    false_alarms: Annotated[
        float, Option(min=0, max=1e9, help="False incidents allowed in 100,000 subscriber-days.")
    ] = 0.25,
    fitting: dict[str, Any],
    how: How,
) -> None:
    """Fit a model on labelled recordings.

    With no storm labelled, the input counts as normal traffic, and only the threshold is set.

    Example: cellsight storms train runs -o storms.model
    """
    from cellsight import storms
    from cellsight.store import Store
    from cellsight.store.marks import marked_recordings

    if not (inputs or data):
        raise typer.BadParameter("give a recording or --data")
    check_outputs(others=[out], inputs=[*(inputs or ()), fitting["labels"]])
    with working("Training"):
        recordings = *(inputs or ()), *(marked_recordings(Store(data)) if data else ())
        fitted = storms.train(*recordings, model=model, false_alarms=false_alarms, **fitting, **how)
    fitted.save(out)
    if calibrated := fitted.training_data.get("calibrated_on"):
        complain(
            f"No storm is labelled, so the input counts as normal traffic: on "
            f"{calibrated['subscriber_days']:,} subscriber-days of it, the threshold is "
            f"{fitted.metadata['threshold']:.6g}."
        )
    elif fitted.held_out:
        show_storm_scores(fitted.held_out, stderr=True)
    else:
        complain("Storms are labelled in only one recording, so none was held out and scored.")


@app.command()
@with_groups(fitting=_fitting, how=_reading)
def evaluate(
    *,
    inputs: options.OptionalRecordings = None,
    out: options.ScoresOut = None,
    model: options.ScoredModel = None,
    bundled: options.Bundled = False,
    scenario: Annotated[str | None, Option(help="Score on this scenario, simulated.")] = None,
    fitting: dict[str, Any],
    how: How,
) -> None:
    """Score each recording by a model trained on the others.

    Example: cellsight storms evaluate runs -o scores.json
    """
    from cellsight import storms

    if not (inputs or scenario):
        raise typer.BadParameter("give a recording or --scenario")
    check_outputs(others=[out], inputs=[*(inputs or ()), fitting["labels"], model, scenario])
    with working("Scoring"):
        scores = storms.evaluate(
            *inputs or (), model=model, bundled=bundled, scenario=scenario, **fitting, **how
        )
    if out:
        write_json(scores, out)
    show_storm_scores(scores, stderr=out == "-")


@app.command()
def simulate(
    scenario: Annotated[
        str, Argument(help="A TOML file, or day, hectic-day, attacks, outages or paper.")
    ],
    out: options.Out,
    labels: Annotated[
        str | None, Option(metavar="OUT", help="Also write a row for each subscriber here.")
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Write a simulated network's procedures, with their labels.

    Example: cellsight storms simulate attacks -o attacks.parquet
    """
    from cellsight import storms, tables
    from cellsight.storms.recordings import Roster

    check_outputs(tables=[out, labels])
    procedures, roster = storms.iter_simulation(scenario, seed=seed), Roster()
    with working("Simulating"):
        tables.write_table(roster.following(procedures) if labels else procedures, out)
    if labels:
        tables.write_table(roster.subscribers(), labels)


@app.command()
@with_groups(how=_reading)
def study(
    *,
    inputs: options.OptionalRecordings = None,
    out: options.PageOut = Path("storm-study.html"),
    labels: options.Labels = None,
    seed: options.Seed = 0,
    how: How,
) -> None:
    """Repeat the signalling paper's experiment.

    With no recording, the paper's scenario is simulated.

    Example: cellsight storms study -o study.html
    """
    from cellsight import storms
    from cellsight.outputs.storm_study import study_table, write_study

    page = report_page(out, "study")
    complain("Fitting the paper's whole grid. It takes a few minutes.")
    with working("Studying"):
        results = storms.study(*inputs or (), labels=labels, seed=seed, **how)
    save_page(page, results, write_study)
    show_frame(study_table(results))
