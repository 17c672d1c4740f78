"""What every command owes its user, whatever its job."""

import re
import resource
import shlex
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from cellsight import InputError, storms
from cellsight.cli import app
from cellsight.demo import CAPTURE
from tests.live.running import start, unpacked, wait_for


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    storms.records(CAPTURE)


def names_in(folder):
    return [path.name for path in folder.iterdir()]


def commands(group=None, path="cellsight"):
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


@pytest.mark.parametrize(("name", "command"), list(commands()), ids=dict(commands()))
def test_each_command_s_help_has_an_example_that_it_accepts(name, command):
    (example,) = re.findall(r"Example: (.*)", command.help)
    assert example.startswith(f"{name} ")
    command.make_context(name, shlex.split(example.removeprefix(name)))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("storms detect xdr.csv -o xdr.csv", "is also an input"),
        ("storms records . -o ./xdr.csv", "is also an input"),
        ("storms detect --alerts gnb.log xdr.csv", "holds a capture or a log"),
        ("storms detect xdr.csv -o new.jsonl --alerts new.jsonl", "two outputs"),
        ("storms simulate paper -o new.csv --labels new.csv", "two outputs"),
        ("storms evaluate gnb.log -o xdr.csv", "holds a table"),
        ("slices train -o gnb.log xdr.csv", "holds a capture or a log"),
        ("slices classify gnb.log --assigned xdr.csv -o xdr.csv", "is also an input"),
        ("watch xdr.csv --data data --alerts xdr.csv --exit-at-end", "is also an input"),
    ],
)
def test_no_output_replaces_a_recording(tmp_path, monkeypatch, line, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CELLSIGHT_LOG", "text")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    files = {
        "gnb.log": "2027-01-02T16:57:41.118203 [PHY     ] [I] [  1.2] PUCCH: rnti=0x4601\n",
        "xdr.csv": "imsi,time\n001010000000001,1700000000\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_version(cellsight):
    assert cellsight("--version").stdout == f"cellsight {version('cellsight')}\n"


def test_help_loads_nothing_heavy():
    code = "import sys, cellsight.cli; print({'numba', 'numpy', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_completion(cellsight, monkeypatch):
    monkeypatch.setenv("_CELLSIGHT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "cellsight storms de")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert cellsight().stdout.split() == ["detect"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_the_old_output_and_no_trace(tmp_path, number):
    (out := tmp_path / "out.parquet").write_text("old")
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with start("storms", "records", "-", "-o", out, **pipes, **default) as process:
        process.stdin.write(unpacked(CAPTURE))
        wait_for(lambda: len(names_in(tmp_path)) == 2)
        time.sleep(1)  # so that it is most likely waiting for more
        process.send_signal(number)
        assert process.wait(30) == 128 + number
        assert b"Traceback" not in process.stderr.read()
    assert (names_in(tmp_path), out.read_text()) == (["out.parquet"], "old")


@pytest.mark.parametrize("is_unbuffered", ["", "1"])
def test_a_closed_pipe_ends_the_run_quietly(is_unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", is_unbuffered)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start("storms", "records", CAPTURE, "-o", "-", **pipes) as process:
        assert process.stdout.read(3) == b"id,"
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (1, b"")


def fill():
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))


@pytest.mark.parametrize("is_unbuffered", ["", "1"])
def test_a_full_disk_behind_standard_output_is_an_error(tmp_path, is_unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", is_unbuffered)
    with (tmp_path / "out.csv").open("wb") as out:
        how = {"stdout": out, "stderr": subprocess.PIPE, "text": True, "preexec_fn": fill}
        with start("storms", "records", CAPTURE, "-o", "-", **how) as process:
            expected = "cellsight: [Errno 27] File too large\n"
            assert (process.stderr.read(), process.wait()) == (expected, 1)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_full_disk_is_one_line_and_leaves_nothing(tmp_path, name):
    arguments = "storms", "records", CAPTURE, "-o", tmp_path / name
    with start(*arguments, stderr=subprocess.PIPE, text=True, preexec_fn=fill) as process:
        expected = f"cellsight: {tmp_path / name}: cannot be written: File too large\n"
        assert (process.stderr.read(), process.wait()) == (expected, 1)
    assert names_in(tmp_path) == []
