"""A table in any format, as typed columns under our own names.

An empty row, a repeated header and a row of totals are passed over. A damaged row (cut short, too
long, or without a required value) is skipped and counted. A cell that is spoiled or ambiguous
stops the run with its row, its column and the cause, because the rest of its column is suspect.
"""

import logging
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import tee

import polars as pl

from cellsight.errors import InputError
from cellsight.files import Source
from cellsight.tables import containers, delimited
from cellsight.tables.cells import BadCellError, Context, Spellings, trim
from cellsight.tables.columns import Column, TableOptions, key_of, locate, requirements
from cellsight.tables.grids import OVERFLOW, Batch, Grid

_ROW = "row"
_TOTALS = ("Total", "TOTAL", "total", "Totals", "Grand Total", "Sum")
_SHOWN_CHARACTERS = 60
_TAR_MAGICS, _TAR_MAGIC_AT = (b"ustar\0", b"ustar  \0"), 257  # POSIX's, and GNU's
_BOOKKEEPING = re.compile("created|updated|modified|exported|labell?ed", re.IGNORECASE)
"""A header that says when a row was written, and not when it holds."""


class Table:
    """A file that may be a table. It can be asked about many layouts, and read once."""

    def __init__(
        self,
        source: Source,
        options: TableOptions | None = None,
        known: dict[str, Spellings] | None = None,
    ) -> None:
        """`known` keeps each column's spellings from one piece of a growing table to the next."""
        self.source, self.known = source, {} if known is None else known
        self.options = options or TableOptions()
        self._grids = _grids_of(source)

    def fits(self, columns: Sequence[Column]) -> bool:
        """Whether it has a header with all that `columns` require."""
        return not self._closest(columns)[2]

    def found(self, columns: Sequence[Column]) -> set[str]:
        """The names of those of `columns` that its header shows."""
        return {column.name for column in self._closest(columns)[1]}

    def unknown(self, columns: Sequence[Column]) -> list[str]:
        """The headers that stand for none of `columns`, and for only one column of the table."""
        grid, positions, _ = self._closest(columns)
        keys = Counter(map(key_of, grid.headers))
        others = (it for at, it in enumerate(grid.headers) if at not in positions.values())
        return [header for header in others if (key := key_of(header)) and keys[key] == 1]

    def read(self, columns: Sequence[Column], *, ragged: bool = False) -> Iterator[pl.DataFrame]:
        """`columns`, in at least one frame, in the order of the file. Absent ones may be left out.

        `ragged` is for formats whose rows may rightly be longer than their header.
        """
        grid, positions, lacking = self._closest(columns)
        self._check_mapping(columns, grid, positions)
        if lacking:
            raise self.refusal(columns)
        keys = list(map(key_of, grid.headers))
        for position in positions.values():
            if keys.count(keys[position]) > 1:
                cause = f"has more than one column headed {_shown(grid.headers[position])}"
                raise InputError(self.source.name, cause)
        if grid.is_open:
            unseen = [column.name for column in columns if column not in positions]
            unseen = [name for name in unseen if key_of(name) not in keys]
            grid = replace(grid, headers=[*grid.headers, *unseen])
            positions = locate(columns, grid.headers, self.options.columns) | positions
        return _Reading(self, grid, positions, ragged).frames()

    def refusal(self, columns: Sequence[Column], what: str = "a table") -> InputError:
        """Why it does not fit `columns`."""
        grid, positions, lacking = self._closest(columns)
        if b"\0" in self.source.head and not _is_container(self.source.head):
            return InputError(self.source.name, f"is binary, and not {what} that cellsight reads")
        if not positions:
            cause = f"is not {what} that cellsight reads: no header names {' and '.join(lacking)}"
        else:
            headers = _shown(", ".join(filter(None, grid.headers)), 4 * _SHOWN_CHARACTERS)
            cause = f"has no column for {' or for '.join(lacking)} among {headers}"
        return InputError(self.source.name, f"{cause} (--column {lacking[0]}=HEADER names one)")

    def _closest(self, columns: Sequence[Column]) -> tuple[Grid, dict[Column, int], list[str]]:
        """The first header that fits, else the one with most of `columns`, and what it lacks."""
        groups = requirements(columns)
        best: tuple[Grid, dict[Column, int], list[str]] | None = None
        self._grids, grids = tee(self._grids)
        for grid in grids:
            positions = locate(columns, grid.headers, self.options.columns)
            lacking = [name for name, group in groups.items() if not positions.keys() & group]
            if positions and not lacking:
                return grid, positions, lacking
            if best is None or len(positions) > len(best[1]):
                best = grid, positions, lacking or [columns[0].name]
        if best is None:
            raise InputError(self.source.name, "is a workbook with nothing in it")
        return best

    def _check_mapping(
        self, columns: Sequence[Column], grid: Grid, positions: dict[Column, int]
    ) -> None:
        # One mapping serves all of a run's tables, so a name of another table's is no error.
        mapped = {key_of(name): header for name, header in self.options.columns.items()}
        for column in columns:
            if column not in positions and (header := mapped.get(key_of(column.name))):
                headers = _shown(", ".join(grid.headers), 4 * _SHOWN_CHARACTERS)
                raise InputError(self.source.name, f"has no column {_shown(header)} in {headers}")


def read_table(
    source: Source, columns: Sequence[Column], options: TableOptions | None = None
) -> Iterator[pl.DataFrame]:
    """All of `columns`, null where the table lacks an optional one; at least one frame."""
    table = Table(source, options)
    missed = [c for c in columns if c.looks_like and c.name not in table.found(columns)]
    unknown = [it for it in table.unknown(columns) if missed and not _BOOKKEEPING.search(it)]
    others = [Column(f"unknown {number}", aliases=(it,)) for number, it in enumerate(unknown)]
    for frame in table.read([*columns, *others]):
        for header, other in zip(unknown, others, strict=True):
            _refuse_lookalike(source, header, frame[other.name].drop_nulls(), missed)
        yield frame.select(c.name if c.name in frame else c.nulls(len(frame)) for c in columns)


def _refuse_lookalike(source: Source, header: str, cells: pl.Series, missed: list[Column]) -> None:
    names = [it.name for it in missed if it.looks_like and cells.str.contains(it.looks_like).all()]
    if names and len(cells):
        cause = f"has no column for {' or for '.join(names)}, but {_shown(header)} looks like one"
        raise InputError(source.name, f"{cause}: give --column {names[0]}=HEADER, or remove it")


class _Reading:
    """One pass over a table."""

    def __init__(self, table: Table, grid: Grid, found: dict[Column, int], ragged: bool) -> None:
        self.source, self.grid, self.positions, self.ragged = table.source, grid, found, ragged
        options = table.options
        self.hides_cells = bool(options.pseudonyms)
        self.contexts = {
            column: Context(options.timezone, options.dates, grid.decimal_comma) for column in found
        }
        self.known = table.known
        for column, context in self.contexts.items():
            context.known = self.known.get(column.name)
        self.groups = requirements(found)
        self.skipped: Counter[str] = Counter()
        self.first_skipped: dict[str, int] = {}

    def frames(self) -> Iterator[pl.DataFrame]:
        positions = sorted(set(self.positions.values()))
        has_rows = False
        batches = self.grid.batches({at: self.grid.headers[at] for at in positions})
        for batch in self.source.ahead(batches):
            if len(frame := self._typed(self._intact(batch.cells, batch.first_row), batch)):
                has_rows = True
                yield frame
        losses = self.source.losses + Counter(
            {
                f"{why} (first in row {self.first_skipped[why]})": n
                for why, n in self.skipped.items()
            }
        )
        self.source.losses.clear()
        if losses and not has_rows:
            raise InputError(self.source.name, f"has only {' and '.join(losses)}")
        self.source.report(losses)
        for column, context in self.contexts.items():
            if context.known:
                self.known[column.name] = context.known
            if context.passed_over:
                header = _shown(self.grid.headers[self.positions[column]])
                self._warn(f"column {header}: {context.passed_over}; such cells count as empty")
        if not has_rows:
            nothing = pl.DataFrame(schema=dict.fromkeys([*map(str, positions), _ROW], pl.String))
            yield self._typed(nothing, Batch(nothing, 0))

    def _warn(self, message: str) -> None:
        logging.getLogger(__name__).warning("%s: %s", self.source.name, message)

    def _intact(self, cells: pl.DataFrame, first_row: int) -> pl.DataFrame:
        cells = cells.with_row_index(_ROW, offset=first_row)
        if OVERFLOW in cells:
            if not self.ragged and cells[OVERFLOW].count():
                is_long = trim(cells[OVERFLOW]) != ""
                cells = self._skip(cells, is_long, "rows with more cells than the header")
            cells = cells.drop(OVERFLOW)
        position = min(self.positions.values())
        if (first := cells[str(position)]).dtype == pl.String:
            header = self.grid.headers[position]
            is_no_data = first.is_in([header, f" {header}", f"\ufeff{header}", *_TOTALS])
            cells = cells.filter(~is_no_data.fill_null(False)) if is_no_data.any() else cells
        for column, position in self.positions.items():
            if column.selects:
                cells = cells.filter(trim(cells[str(position)]).str.contains(column.selects))
        for name, group in self.groups.items():
            wanted = [str(self.positions[column]) for column in group]
            cells = self._require(cells, name, wanted)
        return cells

    def _typed(self, cells: pl.DataFrame, batch: Batch) -> pl.DataFrame:
        values = {_ROW: cells[_ROW]}
        for column, position in self.positions.items():
            raw = cells[str(position)]
            if not raw.count():
                values[column.name] = column.nulls(len(raw))
                continue
            where = f"column {_shown(self.grid.headers[position])}"
            if raw.dtype.is_nested() or raw.dtype in (pl.Binary, pl.Duration, pl.Object):
                raise InputError(self.source.name, f"{where} holds {raw.dtype}, not plain values")
            try:
                values[column.name] = column.kind(raw, self.contexts[column])
            except BadCellError as bad:
                # A timestamp that is bad may be past all that Python and Polars can spell.
                is_hidden = self.hides_cells or raw.dtype.is_temporal()
                cell = "its cell" if is_hidden else _shown(raw[bad.index])
                message = f"row {cells[_ROW][bad.index]}, {where}: {cell} {bad.cause}"
                if (
                    batch.may_be_cut
                    and position == len(self.grid.headers) - 1
                    and batch.first_row > 2
                ):
                    self._warn(f"could not read its last row, which looks cut short: {message}")
                    return pl.DataFrame()
                raise InputError(self.source.name, message) from None
        frame = pl.DataFrame(values)
        for name, group in self.groups.items():
            frame = self._require(frame, name, [column.name for column in group])
        return frame.drop(_ROW)

    def _require(self, frame: pl.DataFrame, name: str, any_of: list[str]) -> pl.DataFrame:
        if not all(frame[column].has_nulls() for column in any_of):
            return frame
        lacks = frame.select(pl.all_horizontal(pl.col(*any_of).is_null())).to_series()
        return self._skip(frame, lacks, f"rows with no {name}")

    def _skip(self, frame: pl.DataFrame, is_skipped: pl.Series, why: str) -> pl.DataFrame:
        has_text = pl.exclude(_ROW).cast(pl.String, strict=False).str.strip_chars() != ""
        rows = frame.filter(is_skipped).filter(pl.any_horizontal(has_text))[_ROW]
        if len(rows):
            self.skipped[why] += len(rows)
            self.first_skipped.setdefault(why, rows[0])
        return frame.filter(~is_skipped.fill_null(False))


def _grids_of(source: Source) -> Iterator[Grid]:
    head = source.head
    if head.startswith(containers.PARQUET_MAGIC):
        return containers.parquet_grids(source)
    if head.startswith(containers.WORKBOOK_MAGICS):
        return containers.workbook_grids(source)
    if head.startswith(_TAR_MAGICS, _TAR_MAGIC_AT):
        raise InputError(source.name, "is an archive: unpack it first")
    if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise InputError(source.name, "is UTF-16 text: save it as UTF-8")
    if b"".join(head.removeprefix(BOM_UTF8)[:1024].split()).startswith((b"{", b"[{")):
        return containers.json_lines_grids(source)
    return delimited.grids(source)


def _is_container(head: bytes) -> bool:
    return head.startswith((containers.PARQUET_MAGIC, *containers.WORKBOOK_MAGICS))


def _shown(value: object, limit: int = _SHOWN_CHARACTERS) -> str:
    text = " ".join(str(value).split())
    return f'"{text[:limit]}…"' if len(text) > limit else f'"{text}"'
