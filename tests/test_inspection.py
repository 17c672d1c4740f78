import json
from importlib.resources import files

import pytest
from scapy.layers.inet import IP, UDP

import cellsight as package
from tests.core.flows import LIFE, Core, Ue
from tests.core.wire import Tap


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    core = Ue(Core(proxies=1), is_ciphered=True).live()
    return core.save(tmp_path_factory.mktemp("inspect") / "core.pcap")


def test_a_capture_s_functions_subscribers_and_procedures(capture):
    contents = package.inspect(capture)
    assert contents["format"] == "pcap"
    assert contents["first_time"] == "2023-11-14T22:13:20.001000Z"
    assert contents["interfaces"].keys() == {"N2", "N4", "SBI"}
    assert contents["functions"] == {
        "gNB": ["10.0.0.1"],
        "AMF": ["10.0.0.20"],
        "SMF": ["10.0.0.21"],
        "UPF": ["10.0.0.24"],
        "AUSF": ["10.0.0.22"],
        "SCP or SEPP": ["10.0.0.30"],
        "UDM": ["10.0.0.23"],
    }
    assert contents["subscribers"] == {"by IMSI": 1, "by another handle": 0}
    assert contents["procedures"] == {procedure: {"success": 1} for procedure in LIFE}
    assert contents["advice"] == []


def test_advice_follows_what_is_missing(tmp_path):
    core = Ue(Core(), is_ciphered=True).live()
    core.packets = [(time, packet) for time, packet in core.packets if packet.haslayer("SCTP")]
    contents = package.inspect(core.save(tmp_path / "n2.pcap", snap=150))
    assert contents["subscribers"]["by IMSI"] == 0
    assert contents["unreadable"].keys() == {"packets cut by the snap length"}
    assert [any(word in line for line in contents["advice"]) for word in ("SBI", "-s 0")] == [
        True
    ] * 2


def test_radio_logs_and_tables(tmp_path, capture):
    log = package.inspect(files("cellsight.demo") / "gnb.log.zst")
    assert (log["format"], log["channels"]["PDSCH"] > 1000) == ("srsran", True)
    package.storms.records(capture).write_parquet(tmp_path / "rows.parquet")
    table = package.inspect(tmp_path / "rows.parquet")
    assert (table["subscribers"], table["procedures"]) == (1, dict.fromkeys(LIFE, 1))


def test_a_kpi_table_is_not_taken_for_sessions(tmp_path):
    header = (
        "Timestamp,IMSI,RNTI,tx_brate downlink [Mbps],tx_pkts downlink,"
        "rx_brate uplink [Mbps],rx_pkts uplink"
    )
    rows = (f"{1700171855347 + 250 * n},1010123456002,70,1,9,0.1,1" for n in range(50))
    (table := tmp_path / "kpi.csv").write_text("\n".join([header, *rows]))
    contents = package.inspect(table)
    assert (contents["format"], contents["channels"]) == ("kpi", {"KPI": 50})
    for trace in table, files("cellsight.demo") / "gnb.log.zst":
        with pytest.raises(package.InputError, match="use `cellsight slices`"):
            package.storms.detect(trace)


def test_what_keeps_a_table_from_being_read_is_named(tmp_path):
    (table := tmp_path / "xdr.csv").write_text("imsi,time\n001010000000001,03/09/2021 10:00:01\n")
    with pytest.raises(package.InputError, match="--dates"):
        package.inspect(table)
    assert package.inspect(table, dates="day-first")["first_time"].startswith("2021-09-03")


def test_the_command_reads_standard_input(cellsight, capture):
    done = cellsight("inspect", "-", "--json", stdin=capture.read_bytes())
    assert json.loads(done.stdout) == package.inspect(capture)
    assert "10.0.0.21" in cellsight("inspect", capture).stdout


def test_a_file_of_no_known_kind_is_named(cellsight, tmp_path):
    (tmp_path / "notes.txt").write_text("Nothing to see.\n")
    done = cellsight("inspect", tmp_path / "notes.txt")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "notes.txt: is not a capture" in done.stderr


def test_no_signalling_is_not_mistaken_for_a_quiet_network(cellsight, tmp_path):
    tap = Tap()
    tap.add(IP(dst="192.0.2.1") / UDP(dport=53) / b"query")
    tap.add(IP(dst="192.0.2.1") / UDP(dport=2152) / bytes(20))
    path, held = tap.save(tmp_path / "dns.pcap"), "no 5G signalling, only 2 packets: 1 UDP, 1 GTP-U"
    detect = cellsight("storms", "detect", path, "-o", tmp_path / "incidents.csv")
    assert (detect.returncode, held in detect.stderr) == (1, True)
    assert not (tmp_path / "incidents.csv").exists()
    records = cellsight("storms", "records", path, "-o", "-")
    assert (records.returncode, held in records.stderr, records.stdout.count("\n")) == (0, True, 1)
