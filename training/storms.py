"""Rebuilds the bundled storm models: `python -m training.storms [--lab DIR]`.

The default model comes from `storms-lab/`, which holds the procedures and labels of the Open5GS lab
runs, and from the simulator. `--lab` first remakes those tables from the captures. The paper's
model comes from its own scenario, simulated, and is scored on the lab runs.
"""

import argparse
import logging
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from cellsight import storms
from cellsight.storms.models import MODELS
from cellsight.storms.paper.classifiers import PAPERS_CHOICE
from cellsight.storms.training import paper_fit
from cellsight.storms.verbs import simulated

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
        paper = paper_fit([simulated("paper", 0)], PAPERS_CHOICE, 0)([0])
        scores = storms.evaluate(TABLES.name, model=paper)
        replace(paper, held_out=scores).save(MODELS.path("paper"))
        storms.train(TABLES.name).save(MODELS.path("default"))


if __name__ == "__main__":
    main()
