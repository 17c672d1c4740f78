"""Slice misuse in files, for `slices classify --assigned` and for Python."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Unpack

import polars as pl

from cellsight import slices
from cellsight.files import Input, Source
from cellsight.learning.shelf import ModelChoice
from cellsight.live.misuse.finder import Finder, knows_mmtc
from cellsight.live.misuse.ties import find_assignments
from cellsight.slices.resources import COLUMNS
from cellsight.slices.verbs import sources_of
from cellsight.slices.verdicts import MODELS
from cellsight.storms.incidents import Alert, Incident, to_table
from cellsight.tables import Reading, table_options


class FileRun:
    """Gives the verdicts of `slices.iter_verdicts`, and then the incidents that they showed."""

    def __init__(self, assigned: Input) -> None:
        self._assigned = assigned if isinstance(assigned, Source) else Source(assigned)
        self._closed: list[Incident] = []

    def iter_verdicts(
        self,
        *inputs: Input,
        model: ModelChoice = None,
        method: str | None = None,
        classes: Sequence[str] | None = None,
        explain: bool = False,
        **reading: Unpack[Reading],
    ) -> Iterator[pl.DataFrame]:
        sources, model = sources_of(inputs, reading), MODELS.load(model, method)
        assignments = find_assignments(self._assigned, sources, table_options(reading))
        finders = {source.name: Finder(source.name, assignments) for source in sources}
        for finder in finders.values():
            finder.knows_mmtc = knows_mmtc(model, classes)
        for verdicts in slices.iter_verdicts(
            *sources, model=model, classes=classes, explain=explain, with_resources=True, **reading
        ):
            for name, finder in finders.items():
                its_own = verdicts.filter(source=name) if len(sources) > 1 else verdicts
                self._keep(finder.feed(its_own))
            yield verdicts.drop(COLUMNS)
        for finder in finders.values():
            self._keep(finder.finish())

    def incidents(self) -> pl.DataFrame:
        return to_table(self._closed).sort("detected_at", "id")

    def _keep(self, alerts: list[Alert]) -> None:
        self._closed += [alert.incident for alert in alerts if alert.event == "closed"]


def find_misuse(
    *inputs: Input,
    assigned: Input,
    model: ModelChoice = None,
    method: str | None = None,
    **reading: Unpack[Reading],
) -> pl.DataFrame:
    """One incident for each stretch in which a UE's traffic did not fit its `assigned` slice."""
    run = FileRun(assigned)
    deque(run.iter_verdicts(*inputs, model=model, method=method, **reading), maxlen=0)
    return run.incidents()
