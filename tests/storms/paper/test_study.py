import json
from pathlib import Path

import pytest

from cellsight.cli import app
from cellsight.storms.paper import classifiers
from cellsight.storms.paper.study import Validation
from cellsight.storms.verbs import simulated

LAB = Path(__file__).parents[3] / "training" / "storms-lab"


def test_the_papers_choice_reaches_its_accuracy_on_its_scenario():
    rows = classifiers.minute_rows(simulated("paper", 0).read())
    assert Validation(rows, None, 0).score(classifiers.PAPERS_CHOICE)["accuracy"] >= 0.984


def test_a_study_of_recordings_holds_them_out_and_writes_its_page_and_figures(
    tmp_path, monkeypatch
):
    monkeypatch.setitem(classifiers.GRIDS, "forest", [{"n_estimators": 2, "max_depth": 2}])
    monkeypatch.setitem(classifiers.GRIDS, "svm", [{"C": 10, "gamma": 0.1}])
    monkeypatch.setattr("cellsight.storms.paper.study.FOLDS", 2)
    runs = [str(LAB / name) for name in ("paper", "slow")]
    app(["storms", "study", *runs, "-o", str(tmp_path / "study.html")], standalone_mode=False)

    study = json.loads((tmp_path / "study.json").read_text())
    assert (study["held_out_by"], study["simulated"]) == ("recording", [])
    assert len(study["grid"]) == 27
    assert list(study["grid"][0]["accuracy_by_features"]) == list(map(str, range(2, 16)))
    sizes = {name: data["normal"] + data["storm"] for name, data in study["data_sets"].items()}
    assert sizes["total"] == sizes["xdr"] + sizes["bearer"] == study["chosen"]["held_out"]["rows"]
    assert study["chosen"]["printed"]["accuracy"] == pytest.approx(0.984, abs=5e-4)
    # Fast loops teach little about slow ones, which shuffled rows hide.
    assert study["chosen"]["held_out"]["accuracy"] < study["chosen"]["paper_split"]["accuracy"]
    assert len(study["false_alarms"]) == study["best"]["paper_split"]["confusion"][0][1]

    page = (tmp_path / "study.html").read_text()
    for title in (*(f"Table {n}" for n in range(8, 14)), "Figure 18", "Figures 19 to 21"):
        assert title in page
    assert "Recordings held out" in page
