"""The `cellsight slices` commands."""

from collections import deque
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from cellsight.cli import options
from cellsight.cli.groups import with_groups
from cellsight.cli.options import How
from cellsight.cli.results import show_incidents, show_slice_scores, show_ues
from cellsight.cli.saving import check_outputs, report_page, save_page, write_json, write_rows
from cellsight.cli.screen import reading, show_frame, working

app = typer.Typer(help="Tell URLLC, eMBB and mMTC traffic apart in gNB logs.", no_args_is_help=True)

Scenario = Annotated[
    str, Argument(help="A TOML file, or paper-1 to paper-6, lab, mixed or drive-test.")
]


@with_groups(how=options.table_reading)
def _reading(
    *,
    format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="FORMAT",
            help="srsran, srsue, amarisoft, log-get, mac-pcap, nr-scope, romes, records or kpi. "
            "[recognised from the content]",
        ),
    ] = None,
    how: How,
) -> How:
    return how | {"format": format}


_private_reading = options.with_pseudonyms(_reading)


Classes = Annotated[
    str | None,
    Option(metavar="URLLC,eMBB", help="The slices that the network has, if not all three."),
]


def _fitting(
    labels: options.Labels = None,
    method: options.Method = None,
    simulated_runs: Annotated[int, Option(min=0, help="Simulated cells to train on too.")] = 150,
    seed: options.Seed = 0,
) -> dict[str, Any]:
    return {"labels": labels, "method": method, "simulated_runs": simulated_runs, "seed": seed}


@app.command()
@with_groups(how=_private_reading)
def records(inputs: options.Inputs, out: options.Out, how: How) -> None:
    """Write a row for each PHY or MAC record.

    Example: cellsight slices records gnb.log -o records.parquet
    """
    from cellsight import slices
    from cellsight.slices.verbs import sources_of

    write_rows(partial(slices.iter_records, **how), sources_of(inputs, how), out)


@app.command()
@with_groups(how=_private_reading)
def classify(
    *,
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
    how: How,
) -> None:
    """Give each record a verdict, and sum up each UE.

    A verdict is URLLC, eMBB, mMTC or idle.

    Example: cellsight slices classify gnb.log -o verdicts.csv
    """
    from cellsight import slices, tables
    from cellsight.slices.verbs import sources_of

    if explain and out is None:
        raise typer.BadParameter(
            "reasons are a column of the verdicts: give -o", param_hint="--explain"
        )
    if incidents is not None and assigned is None:
        raise typer.BadParameter("needs --assigned", param_hint="--incidents")
    misuse = None
    if assigned:
        from cellsight.live.misuse import FileRun

        misuse = FileRun(assigned)
    sources = sources_of(inputs, how)
    check_outputs(tables=[out, incidents], inputs=[assigned, *(source.path for source in sources)])
    summary = slices.Summary()
    with reading(sources):
        verdicts = (misuse or slices).iter_verdicts(
            *sources, model=model, method=method, classes=classes, explain=explain, **how
        )
        if out is None:
            deque(map(summary.add, verdicts), maxlen=0)
        else:
            tables.write_table(map(summary.add, verdicts), out)
    show_ues(summary.table(), stderr="-" in (out, incidents))
    if misuse:
        if incidents is not None:
            tables.write_table(misuse.incidents(), incidents)
        show_incidents(misuse.incidents(), stderr="-" in (out, incidents))


@app.command()
@with_groups(how=_private_reading)
def features(
    *,
    inputs: options.Inputs,
    out: options.Out,
    method: options.Method = None,
    labels: options.FeatureLabels = None,
    how: How,
) -> None:
    """Write what a method's model sees of each record.

    Example: cellsight slices features gnb.log --method paper -o features.csv
    """
    from cellsight import slices
    from cellsight.slices.verbs import sources_of

    rows_of = partial(slices.iter_features, method=method, labels=labels, **how)
    write_rows(rows_of, sources_of(inputs, how), out, labels)


@app.command()
@with_groups(fitting=_fitting, how=_reading)
def train(
    inputs: options.Recordings, out: options.ModelOut, fitting: dict[str, Any], how: How
) -> None:
    """Fit a model on labelled recordings.

    Example: cellsight slices train runs -o slices.model
    """
    from cellsight import slices

    check_outputs(others=[out], inputs=[*inputs, fitting["labels"]])
    with working("Training"):
        model = slices.train(*inputs, **fitting, **how)
    model.save(out)
    if model.held_out:
        show_slice_scores(model.held_out, stderr=str(out) == "-")


@app.command()
@with_groups(fitting=_fitting, how=_reading)
def evaluate(
    *,
    inputs: options.Recordings,
    out: options.ScoresOut = None,
    model: options.ScoredModel = None,
    bundled: options.Bundled = False,
    classes: Classes = None,
    folds: options.Folds = 5,
    fitting: dict[str, Any],
    how: How,
) -> None:
    """Score each recording by a model trained on the others.

    Example: cellsight slices evaluate runs -o scores.json
    """
    from cellsight import slices

    check_outputs(others=[out], inputs=[*inputs, fitting["labels"], model])
    with working("Scoring"):
        scores = slices.evaluate(
            *inputs, model=model, bundled=bundled, classes=classes, folds=folds, **fitting, **how
        )
    if out:
        write_json(scores, out)
    show_slice_scores(scores, stderr=out == "-")


@app.command()
def simulate(scenario: Scenario, out: options.Out, seed: options.Seed = 0) -> None:
    """Write a simulated cell's records, with their labels.

    Example: cellsight slices simulate paper-5 --seed 1 -o test5.parquet
    """
    from cellsight import slices, tables

    with working("Simulating"):
        tables.write_table(slices.iter_simulation(scenario, seed=seed), out)


@app.command()
@with_groups(how=_reading)
def study(
    *,
    inputs: options.OptionalRecordings = None,
    out: options.PageOut = Path("slice-study.html"),
    labels: options.Labels = None,
    folds: options.Folds = 5,
    seed: options.Seed = 0,
    how: How,
) -> None:
    """Repeat the slice paper's experiment.

    With no recording, the paper's six tests are simulated.

    Example: cellsight slices study runs -o study.html
    """
    from cellsight import slices
    from cellsight.outputs.slice_study import study_table, write_study

    page = report_page(out, "study")
    with working("Studying"):
        results = slices.study(*inputs or (), labels=labels, folds=folds, seed=seed, **how)
    save_page(page, results, write_study)
    show_frame(study_table(results))


@app.command()
@with_groups(how=_reading)
def compare(
    *,
    scenario: Scenario,
    inputs: options.Recordings,
    out: options.PageOut,
    labels: options.Labels = None,
    runs: Annotated[int, Option(min=1, help="How many times to run the scenario.")] = 12,
    seed: options.Seed = 0,
    how: How,
) -> None:
    """Show how far a scenario is from labelled recordings.

    Example: cellsight slices compare lab runs -o comparison.html
    """
    from cellsight import slices
    from cellsight.outputs.slice_study import comparison_table, write_comparison

    page = report_page(out, "comparison")
    with working("Comparing"):
        results = slices.compare(scenario, *inputs, labels=labels, runs=runs, seed=seed, **how)
    save_page(page, results, write_comparison)
    show_frame(comparison_table(results))
