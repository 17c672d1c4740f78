"""Each page's `sh` and `python` blocks run as written, in order, in a folder of sample files."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from cellsight import storms
from cellsight.demo import CAPTURE, LOG
from cellsight.settings import Settings
from tests.live.running import unpacked

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def pages_with(*languages):
    pages = [it for it in PAGES if set(languages) & dict(BLOCK.findall(it.read_text())).keys()]
    return pytest.mark.parametrize("page", pages, ids=lambda it: str(it.relative_to(ROOT)))


@pytest.fixture
def samples(tmp_path):
    (tmp_path / "core.pcap").write_bytes(unpacked(CAPTURE))
    (tmp_path / "gnb.log").write_bytes(unpacked(LOG))
    (tmp_path / "training").symlink_to(ROOT / "training")
    (tmp_path / "export.csv").write_text("Teilnehmer;Beginn\n262011234567890;03.09.2021 16:11:56\n")
    offenders = storms.detect(CAPTURE)["imsi"].drop_nulls()
    labels = ["imsi,label", *(f"{imsi},storm" for imsi in offenders)]
    (tmp_path / "offenders.csv").write_text("\n".join(labels))
    return tmp_path


@pytest.mark.manual
@pages_with("sh", "python")
def test_the_examples_run(page, samples):
    """As in a notebook, a page's Python blocks share their names."""
    script = "import subprocess as _subprocess\n"
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            script += code
        elif language == "sh":
            script += f"_subprocess.run(['sh', '-e', '-c', {code!r}], check=True)\n"
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "XDG_CONFIG_HOME": str(samples)}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=samples, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pages_with("toml")
def test_settings_examples_are_accepted(page):
    for language, code in BLOCK.findall(page.read_text()):
        if language == "toml" and (table := tomllib.loads(code)).keys() & Settings.model_fields:
            Settings(**table)


def test_every_link_leads_to_a_page_and_a_heading():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (name or page.name)
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [str(page.relative_to(ROOT)) for page in PAGES if page.name != "README.md"]
    assert [page for page in pages if f"({page})" not in readme] == []
