from itertools import pairwise

import polars as pl

from cellsight.radio.records import SCHEMA, conform
from cellsight.slices.bases import describe
from cellsight.slices.verdicts import MODELS, Judge


def table(ms, *further, **columns):
    """Radio records at the given milliseconds."""
    time = (pl.Series(ms, dtype=pl.Float64) * 1000).round().cast(pl.Int64).cast(SCHEMA["time"])
    return conform(pl.DataFrame({"time": time, **columns}), *further)


def cut(records, places):
    edges = sorted({0, len(records), *(min(place, len(records)) for place in places)})
    return [records[start:end] for start, end in pairwise(edges)]


def judge(*batches, basis=None, **options):
    model = MODELS.load(method="paper" if basis == "paper" else None)
    return pl.concat(map(Judge(model, **options).judge, describe(batches, basis)))
