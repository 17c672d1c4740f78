"""The reports of `slices study` and `slices compare`."""

import os
from collections.abc import Mapping
from typing import Any

import polars as pl

from cellsight.outputs.charts import BLUE, ORANGE, Chart, axis, bars, confusion
from cellsight.outputs.report import Block, Figures, Listing, Note, write_report

_CLASSES = ("URLLC", "eMBB")
_METHODS = {
    "engineered_5ms": "Raw and engineered features, 5 ms window",
    "engineered_5_rows": "The same, with a 5-row window",
    "raw_fields": "Raw fields alone",
    "threshold": "A tuned threshold on a UE's bytes in 320 ms",
    "majority": "Always the training data's majority class",
}
_PROTOCOLS = {"paper_split": "Shuffled rows", "held_out": "Recordings held out"}
_PAPERS_METHOD = "engineered_5ms"
_SHOWN_FEATURES = 20


def write_study(path: str | os.PathLike[str], study: Mapping[str, Any]) -> None:
    ours = {title: study[key][_PAPERS_METHOD] for key, title in _PROTOCOLS.items() if key in study}
    results = {"As printed": study["printed"], **ours}
    notes = []
    if simulated := study["simulated"]:
        notes.append(
            Note(f"Simulated, and so no evidence about a real cell: {', '.join(simulated)}.")
        )
    if "held_out" not in study:
        notes.append(Note("With only one recording, none can be held out."))
    lead = (
        f"The paper's LightGBM on {study['rows']:,} of {study['records']:,} URLLC and eMBB records "
        f"in {len(study['recordings'])} recordings. Shuffled rows are split 70 to 30, which puts "
        "near copies of each tested row in training. Holding whole recordings out shows what to "
        "expect on a new one."
    )
    importances = study["importances"][:_SHOWN_FEATURES]
    sections: dict[str, list[Block]] = {
        "Accuracy": [
            *notes,
            Figures({title: _percent(result["accuracy"]) for title, result in results.items()}),
            Listing("Raw fields, engineered features and baselines", study_table(study)),
        ],
        "Confusion matrix": [
            tuple(confusion(title, r["confusion"], _CLASSES) for title, r in results.items())
        ],
        "Classification report": [
            tuple(Listing(title, _classes(result)) for title, result in results.items())
        ],
        "Feature importance": [
            "The paper ranks tb_len and total_len first, then their rolling deviations and "
            "harq_rolling_std.",
            bars(
                "The most used features, on shuffled rows",
                [row["feature"] for row in importances],
                {"Splits": [row["splits"] for row in importances]},
                "Splits",
            ),
        ],
        "Data": [Listing("Recordings", pl.DataFrame({"Recording": study["recordings"]}))],
    }
    write_report(path, "Slice recognition: the paper's study", lead, sections)


def study_table(study: Mapping[str, Any]) -> pl.DataFrame:
    """Each method's accuracy under each protocol, as text."""
    printed = study["printed"]
    claims = {_PAPERS_METHOD: printed["accuracy"], "majority": printed["majority_accuracy"]}
    columns = {
        "Method": list(_METHODS.values()),
        "As printed": [_percent(claims.get(name)) for name in _METHODS],
    }
    for protocol, title in _PROTOCOLS.items():
        for key, heading in ("accuracy", title), ("balanced_accuracy", f"{title}, balanced"):
            if protocol in study:
                columns[heading] = [_percent(study[protocol][name][key]) for name in _METHODS]
    return pl.DataFrame(columns)


def write_comparison(path: str | os.PathLike[str], comparison: Mapping[str, Any]) -> None:
    lead = (
        f"{comparison['runs']} simulated runs of the scenario {comparison['scenario']}, beside "
        f"{len(comparison['recordings'])} recordings. The distance is Kolmogorov's: the widest gap "
        "between two curves, from 0 for the same distribution to 1 for no overlap."
    )
    sections: dict[str, list[Block]] = {
        "Distances": [Listing("Medians and distances", comparison_table(comparison))]
    }
    for row in comparison["distributions"]:
        traces = [
            {"name": name, "x": row[name], "y": list(range(101)), "line": {"color": colour}}
            for name, colour in (("real", BLUE), ("simulated", ORANGE))
        ]
        layout = {
            "xaxis": {"type": "log", "minorloglabels": "complete", "tickformat": "~s"},
            "yaxis": axis("Percentile"),
        }
        sections.setdefault(row["slice"], []).append(Chart(row["measure"], traces, layout, 260))
    for name, charts in list(sections.items())[1:]:
        sections[name] = [tuple(charts[start : start + 3]) for start in range(0, len(charts), 3)]
    write_report(path, "The radio simulator against real logs", lead, sections)


def comparison_table(comparison: Mapping[str, Any]) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "Class": row["slice"],
            "Measure": row["measure"],
            "Real median": round(row["real"][50]),
            "Simulated median": round(row["simulated"][50]),
            "Distance": round(row["distance"], 2),
        }
        for row in comparison["distributions"]
    )


def _classes(result: Mapping[str, Any]) -> pl.DataFrame:
    headings = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
    return pl.DataFrame(
        {"Class": name}
        | {title: f"{result['classes'][name][key] or 0:.2f}" for key, title in headings.items()}
        for name in _CLASSES
    )


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.2%}"
