import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from cellsight import InputError
from cellsight.settings import Settings, load_settings

ROOT = Path(__file__).parents[1]


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "cellsight.toml").write_text(text)
        return tmp_path / "cellsight.toml"

    return write


def test_options_come_before_the_environment_and_that_before_the_file(file, monkeypatch):
    path = file('\ufeffidle_s = 1\nsilence_s = 1\nspeed = 1\n[metrics]\nhost = "::1"\nport = 1')
    for name in "SILENCE_S", "SPEED", "METRICS__PORT":
        monkeypatch.setenv(f"CELLSIGHT_{name}", "2")
    settings = load_settings(path, speed=3, idle_s=None)
    assert (settings.idle_s, settings.silence_s, settings.speed) == (1, 2, 3)
    assert (settings.metrics.host, settings.metrics.port) == ("::1", 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("retention = 3", "setting retention: is not a setting"),
        ("[cluster]\npartitions = 0", "setting cluster.partitions: input should be greater"),
        ("data = /var/lib", "is not TOML"),
        ("pseudonym = true", "did you mean pseudonyms"),
        ("[metrics]\npseudonyms = true", "move pseudonyms up"),
        ('[outlets]\nurl = "hunter2"', r"must be a list: \[\[outlets"),
        ('token = ["hunter2"]', "setting token"),
    ],
)
def test_a_mistake_is_named_and_its_value_is_not(file, text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        load_settings(file(text))
    assert "hunter2" not in str(refusal.value)


def test_a_tilde_is_the_home_folder(file):
    settings = load_settings(file('data = "~/data"\nsources = ["~/gnb.log", "kafka://a:1/b"]'))
    assert settings.data == Path.home() / "data"
    assert settings.sources == [str(Path.home() / "gnb.log"), "kafka://a:1/b"]


def test_the_shipped_file_is_sound():
    assert load_settings(ROOT / "deploy" / "cellsight.toml").sources == ["any", "/tmp/gnb.log"]


def test_the_manual_names_every_setting():
    named = set(re.findall(r"`([\w.]+)`", (ROOT / "docs" / "configuration.md").read_text()))
    expected = set()
    for name, field in Settings.model_fields.items():
        inner = type(field.default).model_fields if isinstance(field.default, BaseModel) else ()
        expected |= {f"{name}.{it}" for it in inner} or {name}
    assert expected - named == set()
