"""Rebuilds the bundled storm models: `python -m training.storms [--lab DIR]`.

The default model comes from `storms-lab/`, which holds the procedures and labels of the Open5GS lab
runs, and from the simulator. It is scored on lab runs held out whole, and on a simulated day.
The paper's model comes from the lab's run of its scenario, and is scored on the other runs.
`--lab` first remakes the tables from the captures.
"""

import argparse
import logging
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from cellsight import storms
from cellsight.storms.models import MODELS

TABLES = Path(__file__).resolve().with_name("storms-lab")


def write_tables(lab: Path) -> None:
    for capture in sorted(lab.glob("*/capture.pcap*")):
        run = TABLES / capture.parent.name
        run.mkdir(parents=True, exist_ok=True)
        storms.records(capture).write_parquet(run / "procedures.parquet", compression_level=19)
        shutil.copyfile(capture.with_name("labels.csv"), run / "labels.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lab", type=Path, help="a folder of runs, each a capture and labels.csv")
    if lab := parser.parse_args().lab:
        write_tables(lab)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    # A model names its recordings, and must not name this checkout.
    with chdir(TABLES.parent):
        runs = sorted(Path(TABLES.name).iterdir())
        paper = storms.train(Path(TABLES.name, "paper"), method="paper")
        scores = storms.evaluate(*(run for run in runs if run.name != "paper"), model=paper)
        replace(paper, held_out=scores).save(MODELS.path("paper"))
        default = storms.train(TABLES.name)
        logging.info("Scoring a simulated day on which nothing is wrong.")
        day = storms.evaluate(scenario="hectic-day", seed=1, model=default)
        scores = {**default.held_out, "simulated_normal_day": day}
        replace(default, held_out=scores).save(MODELS.path("default"))


if __name__ == "__main__":
    main()
