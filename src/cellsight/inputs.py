"""From what a user names to the sources that one job reads."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from cellsight.files import Input, Source, as_path, find_sources
from cellsight.learning.labelled import is_labels
from cellsight.pseudonyms import Choice, Pseudonyms

Picker = Callable[[list[Source]], list[Source]]
"""Which of a folder's files are a job's."""

_NAMED_FILES = 5

_log = logging.getLogger(__name__)


def pick_sources(inputs: Sequence[Input], pick: Picker, pseudonyms: Choice = None) -> list[Source]:
    """A folder also holds labels, notes and earlier results, so only what `pick` takes is read.

    A trace is often named after its IMSI, which pseudonyms replace in the source's name too.
    """
    key, sources = Pseudonyms.find(pseudonyms), []
    for item in inputs:
        if isinstance(item, Source):
            sources.append(item)
            continue
        found = find_sources([item])
        for source in found:
            source.name = key.file_name(source.name) if key else source.name
        sources += _picked(found, pick) if as_path(item).is_dir() else found
    return find_sources(sources)


def _picked(found: list[Source], pick: Picker) -> list[Source]:
    """If none is the job's, they all go on, for the reader to say what is wrong with the first."""
    files = [source for source in found if source.size and not is_labels(source.path)]
    picked = pick(files) or files or found
    if others := sorted(Path(source.name).name for source in {*files} - {*picked}):
        more = f" and {len(others) - _NAMED_FILES:,} more" * (len(others) > _NAMED_FILES)
        folder, names = Path(picked[0].name).parent, ", ".join(others[:_NAMED_FILES])
        _log.warning("%s: passed over %s%s. Name a file to have it read.", folder, names, more)
    return picked
