import hmac
import re
import shutil

import polars as pl
import pytest
from typer.testing import CliRunner

import cellsight
from cellsight import InputError, slices, storms
from cellsight.cli import app
from cellsight.demo import CAPTURE, LOG
from cellsight.live import collect, watch
from cellsight.pseudonyms import KEY_VARIABLE, PSEUDONYM, Pseudonyms
from cellsight.store import Store
from tests.live.running import incidents_in, procedures_in, running
from tests.live.test_cluster import produce
from tests.outputs.listening import configure, webhook
from tests.signalling.test_recordings import LAB_RUNS

KEY = "0123456789abcdef" * 4
IMSI = "001010000000001"


def pytest_generate_tests(metafunc):
    if "core_run" in metafunc.fixturenames:
        is_thorough = metafunc.config.getoption("--thorough")
        metafunc.parametrize("core_run", LAB_RUNS if is_thorough else ["unknown-subscribers"])


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder := tmp_path_factory.mktemp("home")))
    return folder


@pytest.fixture
def key(home):
    (path := home / "key").write_text(f"{KEY}\n")
    return path


@pytest.fixture(scope="module")
def demo_identities():
    return identities_of(storms.records(CAPTURE))


def run(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0
    return done.output


def identities_of(rows):
    """Every name in some procedures, and each IMSI as the number that a spreadsheet makes of it."""
    columns = [rows[name] for name in ("subscriber", "imsi", "pei", "ue_ip")]
    others = rows["aliases"].str.split(" ").explode(), rows["imsi"].str.strip_chars_start("0")
    return set(pl.concat([*columns, *others]).drop_nulls())


def leaked(identities, folder, *texts):
    files = [path for path in folder.rglob("*") if path.is_file()]
    contents = [
        pl.read_parquet(path).write_csv()
        if path.suffix == ".parquet"
        else path.read_text("latin-1")
        for path in files
    ]
    found = pl.Series([*contents, *texts]).str.extract_many(list(identities), overlapping=True)
    return set(found.explode().drop_nulls())


def test_no_output_of_a_capture_names_anybody(shared, core_run, tmp_path, home):
    recording = shared / "core-lab" / core_run
    labelled = set(pl.read_csv(recording / "labels.csv", infer_schema=False)["imsi"])
    (capture := home / f"imsi-{min(labelled)}.pcap").symlink_to(recording / "capture.pcap.zst")
    identities = identities_of(plain := storms.records(capture)) | labelled
    screens = [
        run("storms", *command.format(tmp_path).split(), capture, "--pseudonyms")
        for command in (
            "records -o {}/procedures.parquet",
            "features -o {}/features.csv",
            "features --method paper -o {}/minutes.jsonl",
            "detect -o {0}/incidents.csv --report {0}/report.html --alerts {0}/alerts.jsonl",
        )
    ]
    assert not leaked(identities, tmp_path, *screens, run("inspect", capture, "--json"))
    assert leaked(identities, tmp_path, plain.write_csv()) >= identities_of(plain)


def test_a_report_from_python_shows_the_same_incidents_under_other_names(
    demo_identities, key, tmp_path
):
    hidden = cellsight.report(CAPTURE, out=tmp_path / "report.html", pseudonyms=key)
    assert not leaked(demo_identities, tmp_path)
    assert leaked(hidden["imsi"].drop_nulls(), tmp_path) == set(hidden["imsi"].drop_nulls())
    plain = storms.detect(CAPTURE)
    expected = [
        imsi and "anon-" + hmac.new(KEY.encode(), imsi.encode(), "sha256").hexdigest()[:24]
        for imsi in plain["imsi"]
    ]
    same = pl.exclude("id", "subscriber", "evidence")
    assert set(hidden.select(same).rows()) == set(
        plain.with_columns(imsi=pl.Series(expected)).select(same).rows()
    )
    # A plain id is a hash of the IMSI and a known time, which trying every IMSI would undo.
    assert not set(hidden["id"]) & set(plain.filter(kind="subscriber")["id"])


def test_a_table_is_hidden_and_then_reads_back_unchanged(key, tmp_path, home):
    rows = "".join(f"{IMSI},{1_630_685_516 + n // 2},35{'1' * 13}\n" for n in range(60))
    (table := home / "xdr.csv").write_text(f"imsi,time,pei\n{rows}")
    hidden = storms.records(table, pseudonyms=key)
    hidden.write_csv(saved := tmp_path / "hidden.csv")
    assert not leaked(identities_of(storms.records(table)), tmp_path)
    assert hidden["id"].is_unique().all()
    for again in key, None:
        assert storms.records(saved, pseudonyms=again).sort("id").equals(hidden.sort("id"))


def test_labels_still_fit_their_recording(key, tmp_path):
    offenders = storms.detect(CAPTURE).select("imsi", label=pl.lit("storm")).drop_nulls()
    offenders.write_csv(labels := tmp_path / "labels.csv")
    scores = storms.evaluate(CAPTURE, labels=labels, bundled=True, pseudonyms=key)
    assert (scores["caught"], scores["accused"]) == (len(offenders), 0)


def test_scores_hide_an_imsi_in_a_recording_s_name(key, home):
    rows = "".join(f"{IMSI},{1_630_685_516 + n},normal\n" for n in range(3))
    (table := home / f"{IMSI}.csv").write_text(f"imsi,time,label\n{rows}")
    shutil.copy(LOG, log := home / f"{IMSI}.log.zst")
    (labels := home / "slices.csv").write_text(f"file,ue,label\n{log.name},0x4602,eMBB\n")
    of_storms = storms.evaluate(table, bundled=True, pseudonyms=key)
    of_slices = slices.evaluate(log, labels=labels, bundled=True, pseudonyms=key)
    alias = Pseudonyms(KEY.encode()).name(IMSI)
    assert [it["name"] for it in of_storms["recordings"]] == [f"{home}/{alias}.csv"]
    assert list(of_slices["recordings"]) == [f"{home}/{alias}.log.zst"]
    assert IMSI not in f"{of_storms}{of_slices}"


def test_the_imsis_of_a_kpi_table_and_of_assigned_slices_are_hidden(tmp_path, home):
    header = "Timestamp,IMSI,RNTI,tx_brate downlink [Mbps],tx_pkts downlink,"
    header += "rx_brate uplink [Mbps],rx_pkts uplink\n"
    rows = "".join(f"{1630685516000 + 250 * n},{IMSI},70,9.5,300,0.2,60\n" for n in range(400))
    (kpis := home / "kpis.csv").write_text(header + rows)
    (assigned := home / "assigned.csv").write_text(f"ue,slice,imsi\n0x0046,URLLC,{IMSI}\n")
    commands = (
        "records -o {}/records.csv",
        "features -o {}/features.csv",
        f"classify -o {{0}}/verdicts.csv --assigned {assigned} --incidents {{0}}/misuse.csv",
    )
    screens = [run("slices", *it.format(tmp_path).split(), kpis, "--pseudonyms") for it in commands]
    assert not leaked({IMSI[2:]}, tmp_path, *screens)
    assert re.fullmatch(PSEUDONYM, pl.read_csv(tmp_path / "misuse.csv")["imsi"].item())
    assert slices.records(kpis)["ue_id"][0] == int(IMSI)


def test_nothing_that_watch_stores_or_sends_names_anybody(
    demo_identities, key, tmp_path, home, caplog
):
    data = tmp_path / "data"
    with webhook() as server:
        config = configure(home, {"url": server.url, "format": "ocsf"}, pseudonym_key_file=key)
        options = {"alerts": tmp_path / "alerts.jsonl", "response": {"max_age_s": 1e12}}
        watch(CAPTURE, config=config, data=data, exit_at_end=True, **options)
    assert not leaked(demo_identities, tmp_path, str(server.got), caplog.text)
    assert incidents_in(data).equals(storms.detect(CAPTURE, pseudonyms=key))
    assert server.got
    assert Store(data).decisions.in_force("ban")
    with pytest.raises(InputError, match="was begun with a pseudonym key"):
        watch(CAPTURE, data=data, exit_at_end=True)


def test_a_spoiled_row_leaves_no_imsi_in_the_dead_letters_or_the_error(key, tmp_path, home):
    (table := home / "xdr.csv").write_text(f"imsi,time\n{IMSI},1630685516\n{IMSI}x,1630685517\n")
    store = Store(tmp_path, create=True)
    with running(watch, table, data=tmp_path, pseudonym_key_file=key) as until:
        until(lambda: store.database.query("SELECT 1 FROM dead_letters"))
    with pytest.raises(InputError, match="row 3") as error:
        storms.records(table, pseudonyms=key)
    assert not leaked({IMSI}, tmp_path, str(error.value))


def test_a_worker_hides_what_a_collector_without_the_key_sent(
    demo_identities, cluster, key, tmp_path, monkeypatch
):
    monkeypatch.setattr("cellsight.live.cluster.storing._WHOLE_ROWS", 1)
    produce(cluster, {"imsi": IMSI, "time": 1_630_685_516})
    collect(CAPTURE, to=cluster, exit_at_end=True)
    watch(cluster, data=tmp_path, pseudonym_key_file=key, exit_at_end=True)
    assert len(procedures_in(tmp_path)) == len(storms.records(CAPTURE)) + 1
    assert not leaked(demo_identities | {IMSI}, tmp_path)


def test_the_user_s_key_is_made_once_and_traces_a_pseudonym(home):
    offender = storms.detect(CAPTURE, pseudonyms=True)["subscriber"].drop_nulls()[0]
    assert (home / "cellsight" / "pseudonym.key").stat().st_mode & 0o077 == 0
    (line,) = [line for line in run("pseudonyms", CAPTURE).splitlines() if offender in line]
    assert line.split()[0] in storms.detect(CAPTURE)["imsi"]
    assert run("pseudonyms", line.split()[0]) == f"{line}\n"
    assert run("pseudonyms", CAPTURE, offender[:12]) == f"{line}\n"
    with pytest.raises(InputError, match="another key"):
        run("pseudonyms", IMSI, offender)


def test_the_setting_in_the_environment_holds_for_a_file_run(monkeypatch):
    monkeypatch.setenv("CELLSIGHT_PSEUDONYMS", "true")
    assert storms.records(CAPTURE).equals(storms.records(CAPTURE, pseudonyms=True))


def test_a_key_in_the_environment_needs_no_option_and_must_be_sound(key, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    assert storms.records(CAPTURE).equals(storms.records(CAPTURE, pseudonyms=key))
    monkeypatch.setenv(KEY_VARIABLE, "")
    with pytest.raises(InputError, match="must hold 16 to"):
        storms.records(CAPTURE)


def test_plain_incidents_are_not_sent_where_pseudonyms_are_asked_for(key, tmp_path):
    config = configure(tmp_path, pseudonym_key_file=key)
    with pytest.raises(InputError, match="ask for pseudonyms"):
        cellsight.send_alerts(storms.detect(CAPTURE), file=tmp_path / "alerts", config=config)


@pytest.mark.parametrize("is_dropped_in", [False, True])
def test_watch_hides_an_imsi_in_a_file_s_name(is_dropped_in, key, tmp_path, home, caplog):
    caplog.set_level("INFO", "cellsight")
    (folder := home / f"traces-{IMSI}").mkdir()
    shutil.copy(LOG, log := folder / f"{IMSI}.log.zst")
    (assigned := home / "assigned.csv").write_text(f"ue,slice,file\n0x4602,URLLC,{log.name}\n")
    outs = {"verdicts": tmp_path / "verdicts.jsonl", "alerts": tmp_path / "alerts.jsonl"}
    source, data = folder if is_dropped_in else log, tmp_path / "data"
    watch(source, data=data, assigned=assigned, pseudonym_key_file=key, exit_at_end=True, **outs)
    assert incidents_in(data)["behaviour"].to_list() == ["slice misuse"]
    assert not leaked({IMSI}, tmp_path, caplog.text)
    found = cellsight.find_misuse(log, assigned=assigned, pseudonyms=key)
    assert len(found) == 1
    assert IMSI not in found.write_ndjson()


def test_a_start_that_failed_binds_the_folder_to_no_key(key, tmp_path):
    with pytest.raises(InputError, match="is no file"):
        watch(tmp_path / "typo.pcap", data=tmp_path, exit_at_end=True)
    watch(CAPTURE, data=tmp_path, pseudonym_key_file=key, exit_at_end=True)
    assert Store(tmp_path).has_pseudonyms()
