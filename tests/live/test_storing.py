from cellsight import storms
from cellsight.demo import CAPTURE
from cellsight.live.cluster.storing import Storing
from cellsight.live.ordering import END, Sequencer
from cellsight.store import Store
from tests.live.running import procedures_in


def test_two_workers_that_both_think_they_own_a_partition_store_each_row_once(data):
    sequencer = Sequencer()
    sequencer.add(storms.records(CAPTURE))
    rows = sequencer.take(None)
    former, heir = (Storing(Store(data, create=True), "topic[0]") for _ in range(2))
    for worker, start, end in (
        *((former, 0, 100), (heir, 0, 200), (former, 100, 300)),
        *((heir, 200, 400), (heir, 400, len(rows))),
    ):
        worker.add(rows[start:end])
        assert worker.through < rows["seq"][start]
        worker.save()
        assert worker.through == END
    assert procedures_in(data).equals(rows)
