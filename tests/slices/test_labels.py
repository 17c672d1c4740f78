import pytest

from cellsight import InputError
from cellsight.files import Source
from cellsight.slices.labels import label_records, read_labels
from cellsight.tables import TableOptions
from tests.slices.builders import table

DAY = "1970-01-01 00:00:"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "labels.csv").write_text(text)
        return read_labels(Source(tmp_path / "labels.csv"), TableOptions())

    return read


def test_a_label_holds_for_its_ue_from_start_to_end(read):
    labels = read(
        f"RNTI;Slice;Start;End\n17921;embb;{DAY}05;{DAY}09\n0x4601;URLLC;{DAY}01;{DAY}02\n"
    )
    records = table([6000, 1000, 3000, 9001, 6000], ue=[*["0x4601"] * 4, "0x4602"])
    assert label_records(records, labels)["label"].to_list() == ["eMBB", "URLLC", None, None, None]


def test_a_bare_label_holds_for_everything(read):
    records = table([0, 9e9], ue=["0x4601", None])
    assert label_records(records, read("slice\nmMTC\n"))["label"].to_list() == ["mMTC"] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"slice,start,end\neMBB,{DAY}05,{DAY}01\n", "ends before"),
        ("rnti,slice\n0x4601,eMBB\n,URLLC\n", "some rows and none in others"),
        ("rnti,slice\n0x4601,video\n", 'row 2, column "slice"'),
    ],
)
def test_spoiled_labels_name_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
