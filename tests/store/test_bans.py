import polars as pl
import pytest
from typer.testing import CliRunner

from cellsight import InputError
from cellsight.cli import app
from cellsight.settings import load_settings
from cellsight.store import Store
from cellsight.store.bans import Bans

IMSI, OTHER = "001010000000001", "001010000000002"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "data", create=True)


def switched_on(store, **settings):
    return Bans(store, load_settings(response={"enabled": True}, **settings))


def test_the_commands_ban_list_unban_and_audit(store, tmp_path):
    (config := tmp_path / "on.toml").write_text("[response]\nenabled = true\n")

    def run(*arguments):
        command = ["bans", *map(str, arguments), "--data", str(store.database.folder)]
        return CliRunner().invoke(app, command, catch_exceptions=False)

    assert "dry run" in run("ban", OTHER).stderr
    assert run("ban", f"imsi-{IMSI}", "--reason", "=1+1", "-c", config).stdout == f"banned {IMSI}\n"
    assert [line.split()[:2] for line in run("list").stdout.splitlines() if "0010" in line] == [
        [OTHER, "would"],
        [IMSI, "banned"],
    ]
    run("unban", IMSI)
    with pytest.raises(InputError, match="is not banned"):
        run("unban", IMSI)
    run("allow", OTHER)
    with pytest.raises(InputError, match="on the allow-list"):
        run("ban", OTHER, "-c", config)
    run("disallow", OTHER)
    assert "0010" not in run("list").stdout
    run("audit", "-o", tmp_path / "audit.csv")
    audit = pl.read_csv(tmp_path / "audit.csv", infer_schema=False)
    assert audit["action"].to_list() == [
        *("would ban", "banned", "lifted", "lifted", "allowed", "refused", "disallowed")
    ]
    assert audit["reason"][1].startswith("'=1+1")


@pytest.mark.parametrize("subscriber", ["tmsi-0040c0000210", "--all", f"{IMSI}; reboot", ""])
def test_only_a_lasting_name_can_be_banned(store, subscriber):
    with pytest.raises(InputError, match="must be an IMSI"):
        switched_on(store).ban(subscriber, actor="operator")


@pytest.mark.parametrize("seconds", [0, float("inf"), float("nan")])
def test_every_ban_ends(store, seconds):
    with pytest.raises(InputError, match="a year at most"):
        switched_on(store).ban(IMSI, actor="operator", seconds=seconds)


def test_a_dry_run_does_not_undo_a_real_ban(store):
    switched_on(store).ban(IMSI, actor="operator")
    with pytest.raises(InputError, match="does not replace"):
        Bans(store, load_settings()).ban(IMSI, actor="operator")
    assert len(switched_on(store).blocked()) == 1


def test_with_a_key_an_imsi_is_kept_as_its_pseudonym(store, tmp_path):
    (key := tmp_path / "key").write_text("k" * 32)
    bans = switched_on(store, pseudonym_key_file=key)
    bans.allow(OTHER, actor="operator")
    assert bans.ban(IMSI, actor="operator").subject.startswith("anon-")
    with pytest.raises(InputError, match="on the allow-list"):
        bans.ban(bans.name(OTHER), actor="operator")
    with pytest.raises(InputError, match="give the key"):
        switched_on(store).ban(IMSI, actor="operator")
