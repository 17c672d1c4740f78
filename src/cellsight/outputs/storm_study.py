"""The report of `storms study`."""

import os
from collections.abc import Mapping
from typing import Any

import polars as pl

from cellsight.outputs.charts import Chart, confusion, lines
from cellsight.outputs.report import Block, Figures, Listing, Note, write_report

Study = Mapping[str, Any]

_CLASSES = ("normal", "storm")
_NAMES = {
    "xdr": "XDR",
    "bearer": "Bearer",
    "total": "Total",
    "chi-square": "Chi-square",
    "anova": "ANOVA",
    "mutual-information": "Mutual information",
    "naive-bayes": "Naive Bayes",
    "svm": "SVM",
    "forest": "Random forest",
}


def write_study(path: str | os.PathLike[str], study: Study) -> None:
    columns, total = _columns(study), study["data_sets"]["total"]
    lead = (
        f"The paper's features and classifiers on {total['normal'] + total['storm']:,} rows, "
        "one for each subscriber and minute. Its split shuffles them, which puts each attacker on "
        f"both sides. Holding whole {study['held_out_by']}s out shows what to expect of new ones."
    )
    notes = [
        Note(f"Simulated, and so no evidence about a real network: {name}.")
        for name in study["simulated"]
    ]
    selections = dict.fromkeys(row["selection"] for row in study["grid"])
    sections: dict[str, list[Block]] = {
        "Accuracy": [
            *notes,
            Figures({title: _percent(study["chosen"][key]) for key, title in columns.items()}),
            Listing("The paper's two forests, and what they have to beat", study_table(study)),
        ],
        "Data sets (Table 8)": [Listing("Feature rows", _sizes(study))],
        "Selected features (Table 9)": [Listing("The four that most folds chose", _chosen(study))],
        "Tuned classifiers (Table 10, Figure 18)": [
            tuple(_by_data_set(study, measure) for measure in ("Accuracy", "F1")),
            *(
                Listing(f"{_NAMES[name]}, with four features", _tuned(study, name))
                for name in study["data_sets"]
            ),
            "Parameters are searched once, on a sample of each data set, and serve both splits.",
        ],
        "Number of features (Figures 19 to 21)": [
            tuple(_by_features(study, selection, name) for name in study["data_sets"])
            for selection in selections
        ],
        **{
            f"{_forest(study[name])} (Table {table})": [
                tuple(
                    confusion(title, study[name][key]["confusion"], _CLASSES)
                    for key, title in columns.items()
                )
            ]
            for name, table in (("chosen", 11), ("best", 12))
        },
        "False alarms (Table 13)": [
            Listing("Normal minutes that the larger forest accused", pl.DataFrame(alarms))
            if (alarms := study["false_alarms"])
            else "The larger forest accused no normal minute."
        ],
    }
    write_report(path, "Signalling storms: the paper's study", lead, sections)


def study_table(study: Study) -> pl.DataFrame:
    """Accuracy as printed and under both splits, as text."""
    rows = {_forest(study[name]): study[name] for name in ("chosen", "best")}
    for name, title in (
        ("threshold", "A tuned limit on sessions in a minute, on Total"),
        ("majority", "Always the commoner class, on Total"),
    ):
        rows[title] = {split: scores[name] for split, scores in study["baselines"].items()}
    return pl.DataFrame(
        {
            "Method": method,
            **{title: _percent(row.get(key)) for key, title in _columns(study).items()},
        }
        for method, row in rows.items()
    )


def _columns(study: Study) -> dict[str, str]:
    return {
        "printed": "As printed",
        "paper_split": "Shuffled rows",
        "held_out": f"{study['held_out_by'].capitalize()}s held out",
    }


def _percent(scores: Study | None) -> str:
    return f"{scores['accuracy']:.2%}" if scores and scores["accuracy"] else ""


def _forest(recipe: Study) -> str:
    return f"Forest of {recipe['parameters']['n_estimators']} trees on {_NAMES[recipe['dataset']]}"


def _sizes(study: Study) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "Data set": _NAMES[name],
            **{label.capitalize(): data[label] for label in _CLASSES},
            **{f"{label.capitalize()}, as printed": data["printed"][label] for label in _CLASSES},
        }
        for name, data in study["data_sets"].items()
    )


def _chosen(study: Study) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "Data set": _NAMES[name],
            "Selection": _NAMES[selection],
            "Features": ", ".join(features),
            "As printed": ", ".join(data["printed_selected"][selection]),
        }
        for name, data in study["data_sets"].items()
        for selection, features in data["selected"].items()
    )


def _tuned(study: Study, dataset: str) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "Selection": _NAMES[row["selection"]],
            "Classifier": _NAMES[row["classifier"]],
            **{title: _percent(row[key]) for key, title in _columns(study).items()},
            "Parameters": ", ".join(f"{name} = {v}" for name, v in row["parameters"].items()),
        }
        for row in study["grid"]
        if row["dataset"] == dataset
    )


def _by_data_set(study: Study, measure: str) -> Chart:
    series: dict[str, list[float]] = {}
    for row in study["grid"]:
        if row["selection"] == "chi-square":
            scores = row["paper_split"]
            value = (
                scores["accuracy"] if measure == "Accuracy" else scores["classes"]["storm"]["f1"]
            )
            series.setdefault(_NAMES[row["classifier"]], []).append(value)
    names = [_NAMES[name] for name in study["data_sets"]]
    return lines(f"{measure} with chi-square's four features", names, series, "Data set", measure)


def _by_features(study: Study, selection: str, dataset: str) -> Chart:
    curves = {
        _NAMES[row["classifier"]]: row["accuracy_by_features"]
        for row in study["grid"]
        if (row["selection"], row["dataset"]) == (selection, dataset)
    }
    counts = list(map(int, next(iter(curves.values()))))
    series = {name: list(curve.values()) for name, curve in curves.items()}
    return lines(
        f"{_NAMES[selection]} on {_NAMES[dataset]}", counts, series, "Features", "Accuracy"
    )
