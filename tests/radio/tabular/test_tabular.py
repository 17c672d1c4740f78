import csv
from collections import Counter
from datetime import UTC, datetime

import polars as pl
import pytest
from xopen import xopen

from cellsight import InputError
from cellsight.files import Source
from cellsight.radio.records import KPI_FIELDS, SCHEMA
from cellsight.radio.tabular import read_radio_table
from cellsight.tables import TableOptions, write_table

PER_RECORD = """\
Timestamp,Traffic Type,Type,Direction,HARQ,PRBs,TB len,mod,cr,crc_ok,total_len
2024-05-06 07:08:09.250,embb,pusch,,3.0,12.0,640.0,6.0,0.5,1.0,
2024-05-06 07:08:09.100,URLLC,MAC,Downlink,,,,,,,70.0
2024-05-06 07:08:09.300,ping,SRS,UL,,,,,,,
"""
NR_SCOPE = """\
timestamp,system_frame_index,slot_index,rnti,dci_format,modulation,transport_block_size
timestamp,system_frame_index,slot_index,rnti,dci_format,modulation,transport_block_size
1700000000.000500,1023,19,17921,0_1,64QAM,800
timestamp,system_frame_index,slot_index,rnti,dci_format,modulation,transport_block_size,ports
1700000000.001000,0,0,17921,1_0,BPSK,0,2
1700000000.001500,0,1,70,unknown,BPSK,0,2
"""
ROMES = """\
Time;Dev. Time;Source;SFN;Slot;Mod;TBS;RB;CRC;ReTx;Type;Info;Info\r
10:00:01.000;08:00:00.100-2024/05/06;rrcSetup;;;;;;;;;;\r
10:00:01.000;08:00:00.101-2024/05/06;MAC DCI UL_0_1;7;1;;;;;;;a;b;c;d\r
10:00:01.000;08:00:00.102-2024/05/06;PUSCH;7;3;16Q;90;2;;New;;;\r
10:00:01.000;08:00:00.103-2024/05/06;PDCP UL;R:;B:;Seg;DRB;NR;;;;;\r
10:00:01.000;08:00:00.104-2024/05/06;PDSCH;7;4;256Q;4000;16;FAIL;2;;;\r
10:00:01.000;08:00:00.105-2024/05/06;PUCCH;7;9;;;1;Format:3;;;;\r
10:00:01.000;08:00:00.106-2024/05/06;PUSCH;8;3;16Q;90;2;;CBG ReTx;;;\r
"""
KPI = """\
Timestamp,IMSI,RNTI,,slice_id,tx_brate downlink [Mbps],tx_pkts downlink,,\
rx_brate uplink [Mbps],rx_pkts uplink
1.7E+12,1010000000007,70,,2,1.5,30,,0.25,4
1.7E+12,1010000000007,71,,2,0,0,,0,0
"""


def records(path, format=None, **options):
    return pl.concat(read_radio_table(Source(path), format, TableOptions(**options)))


@pytest.fixture
def read(tmp_path):
    def read(text, *format, **options):
        (tmp_path / "trace").write_bytes(text.encode())
        return records(tmp_path / "trace", *format, **options)

    return read


def test_the_papers_fields_give_one_record_a_row_in_order(read, caplog):
    frame = read(PER_RECORD)
    assert frame.drop("label").schema == SCHEMA
    assert frame["label", "channel", "direction", "tb_len", "crc_ok", "total_len", "ue"].rows() == [
        ("eMBB", "PUSCH", "UL", 640, 1, None, None),
        ("URLLC", "MAC", "DL", None, None, 70, None),
        (None, None, "UL", None, None, None, None),
    ]
    assert '"ping" is none of URLLC' in caplog.text


def test_a_vendors_table_of_blocks(read):
    frame = read("t,dir,size\n23:59:59.9,UL,10\n", columns={"time": "t", "tb_len": "size"})
    assert frame["channel", "tb_len"].rows() == [("PUSCH", 10)]


def test_nr_scope_counts_bits(read):
    frame = read(NR_SCOPE)
    assert frame["ue", "frame", "channel", "direction", "tb_len", "mod"].rows() == [
        ("0x4601", 1023, "PUSCH", "UL", 100, 6),
        ("0x4601", 0, "PDSCH", "DL", 0, None),
        ("0x0046", 0, "PDCCH", "DL", 0, None),
    ]


def test_romes_gives_its_channel_events(read, caplog):
    frame = read(ROMES)
    assert frame["time"][0] == datetime(2024, 5, 6, 8, 0, 0, 101_000, UTC)
    assert frame["channel", "direction", "slot", "mod", "crc_ok", "retx", "format"].rows() == [
        ("PDCCH", "DL", 1, None, None, None, None),
        ("PUSCH", "UL", 3, 4, None, 0, None),
        ("PDSCH", "DL", 4, 8, 0, 2, None),
        ("PUCCH", "UL", 9, None, None, None, 3),
        ("PUSCH", "UL", 3, 4, None, 1, None),
    ]
    assert not caplog.messages


def test_kpi_rows_keep_their_measurements_and_not_their_set_up(read):
    frame = read(KPI)
    assert frame.columns == [*SCHEMA, *KPI_FIELDS]
    assert frame["channel", "ue", "ue_id", "dl_mbps", "ul_packets"].rows() == [
        ("KPI", "0x0046", 1010000000007, 1.5, 4),
        ("KPI", "0x0047", 1010000000007, 0, 0),
    ]


@pytest.mark.parametrize("extension", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("text", [PER_RECORD.rsplit("2024", 1)[0], NR_SCOPE, ROMES, KPI])
def test_our_own_records_read_back(read, tmp_path, text, extension):
    write_table(frame := read(text), tmp_path / f"out.{extension}")
    assert records(tmp_path / f"out.{extension}").equals(frame)


def test_another_kind_of_table_is_refused(read):
    with pytest.raises(InputError, match="is not a radio log, capture or table"):
        read("name,age\nx,3\n")
    with pytest.raises(InputError, match="no column for dci_format"):
        read(KPI, "nr-scope")


def counts_in(name, frame):
    """Our counts, under the names that the public files' answers use."""
    channels = Counter(frame["channel"])
    if name.startswith("nr-scope"):
        return {
            "distinct RNTIs": frame["ue"].n_unique(),
            "rows dci_format=0_1": channels["PUSCH"],
            "rows dci_format=1_1": channels["PDSCH"],
            "rows with transport_block_size 0": (frame["tb_len"] == 0).sum(),
            **dict.fromkeys(["rows with 33 fields", "rows with 34 fields"], len(frame)),
        }
    if "label" in frame:
        return Counter(map(",".join, frame["label", "channel"].rows()))
    return {f"Source={channel}": count for channel, count in channels.items()}


def test_public_tables_match_their_answers(shared, caplog):
    folder = shared / "ran-public"
    with (folder / "EXPECTED.tsv").open() as file:
        answers = [
            row
            for row in csv.reader(file, delimiter="\t")
            if row[0].startswith(("nr-scope", "slice-records")) and row[1] != "header lines"
        ]
    counts = {name: counts_in(name, records(folder / name)) for name in {a[0] for a in answers}}
    assert len(counts) == 7
    assert [[name, what, str(counts[name][what])] for name, what, _ in answers] == answers
    assert not caplog.messages


def test_public_kpi_tables_match_a_plain_reading(shared):
    folder = shared / "ran-public" / "tractor"
    paths = sorted(folder.rglob("*.csv.zst"))[::12] + sorted(folder.glob("odd/*"))
    assert paths
    for path in paths:
        with xopen(path) as file:
            packets = [float(row["tx_pkts downlink"]) for row in csv.DictReader(file)]
        assert records(path)["dl_packets"].to_list() == packets
