"""The command, with workers that act as under heavy load however little they are given."""

from cellsight.cli import main
from cellsight.live.cluster import storing, worker

if __name__ == "__main__":
    worker._CROWDED_RECORDS = worker._UNSAVED_S = 0
    storing._WHOLE_ROWS = 20
    main()
