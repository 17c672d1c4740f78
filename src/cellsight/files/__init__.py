"""Where bytes come from and go to. No stage after these touches a file."""

from cellsight.files.ahead import read_ahead
from cellsight.files.replacing import replacing
from cellsight.files.sources import Input, Source, as_path, find_sources, report_losses

__all__ = ["Input", "Source", "as_path", "find_sources", "read_ahead", "replacing", "report_losses"]
