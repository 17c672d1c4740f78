import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import promql_parser
import pytest
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from cellsight.live.sources.health import Health
from cellsight.live.station import Station
from cellsight.settings import load_settings
from tests.outputs.listening import syslog

DASHBOARD = json.loads((Path(__file__).parents[2] / "deploy" / "grafana.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]


@pytest.fixture(scope="module")
def exposed(tmp_path_factory):
    """Each series' name and its labels, with the two that Prometheus adds."""
    with syslog("udp") as server:
        settings = load_settings(data=tmp_path_factory.mktemp("d"), outlets=[{"url": server.url}])
        metrics = Station(settings).metrics
    metrics.healths = lambda: [Health("eth1", latest=1, losses=Counter(dropped=1))]
    metrics.alerts["opened", "network", "core fault"] = metrics.behind[0] = 1
    text = generate_latest(metrics) + generate_latest(ProcessCollector(registry=None))
    labels = defaultdict(lambda: {"job", "instance"})
    for family in text_string_to_metric_families(text.decode()):
        for sample in family.samples:
            labels[sample.name] |= sample.labels.keys()
    return dict(labels)


def parts_of(target):
    parts, query = [], target["expr"].replace("$__rate_interval", "1m")
    promql_parser.walk(promql_parser.parse(query), parts.append)
    return parts


def selector_of(target):
    (selector,) = [it for it in parts_of(target) if isinstance(it, promql_parser.VectorSelector)]
    return selector


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: selector_of(target).name)
def test_a_query_parses_and_names_a_real_metric_and_its_labels(target, exposed):
    selector, outermost = selector_of(target), parts_of(target)[0]
    labels = exposed[selector.name]
    assert {matcher.name for matcher in selector.matchers.matchers} <= labels
    if isinstance(outermost, promql_parser.AggregateExpr):
        kept = set(outermost.modifier.labels if outermost.modifier else ())
        assert kept <= labels
        labels = kept
    assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= labels


def test_every_metric_is_shown(exposed):
    own = {name for name in exposed if name.startswith("cellsight_")}
    assert own <= {selector_of(target).name for target in TARGETS}
