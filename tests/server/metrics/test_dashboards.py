"""What can be known of the dashboards and rules without Grafana or a lab."""

import itertools
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
import yaml

from nxlab.documents.lab import DeviceState
from support.prometheus import SHIPPED, dashboards, promtool

CASES = Path(__file__).with_name("alert_cases.yml")
# Grafana's own ids.
PANEL_TYPES = {"bargauge", "stat", "state-timeline", "table", "timeseries"}
UNITS = {"bool_yes_no", "bytes", "celsius", "dateTimeFromNow", "none", "percentunit", "s", "short"}

each_dashboard = pytest.mark.parametrize("board", dashboards().values(), ids=dashboards())


def load(path):
    return yaml.safe_load((SHIPPED / path).read_text())


def everywhere(node, key):
    """The values of a key, at any depth."""
    if isinstance(node, dict) and key in node:
        yield node[key]
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from everywhere(child, key)


def test_the_committed_json_is_what_the_generator_writes(tmp_path):
    subprocess.run([sys.executable, "-m", "dashboards.generator", tmp_path], cwd=SHIPPED.parent, check=True)
    written, committed = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (tmp_path, SHIPPED / "grafana/json")
    )
    assert written == committed, "run `python -m dashboards.generator`"
    assert len({board["uid"] for board in dashboards().values()}) == 4


@each_dashboard
def test_panels_fill_the_grid_without_overlap(board):
    places = [panel["gridPos"] for panel in board["panels"]]
    cells = [
        cell
        for at in places
        for cell in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    height = max(at["y"] + at["h"] for at in places)
    assert sorted(cells) == sorted(itertools.product(range(24), range(height)))


@each_dashboard
def test_every_panel_explains_itself_and_leads_to_the_lab(board):
    for key in ("id", "title"):
        assert len({panel[key] for panel in board["panels"]}) == len(board["panels"])
    for panel in board["panels"]:
        assert panel["type"] in PANEL_TYPES
        assert panel["description"].endswith(".")
        overridden = [one for group in everywhere(panel, "properties") for one in group]
        units = [*everywhere(panel, "unit"), *(one["value"] for one in overridden if one["id"] == "unit")]
        assert len(units) == (len(panel["targets"]) if panel["type"] == "table" else 1)
        assert set(units) <= UNITS
        assert any(url.startswith("${lab:raw}/") for url in everywhere(panel, "url")), panel["title"]
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"]) > 0


def test_no_table_puts_words_in_its_empty_cells():
    tables = [one for board in dashboards().values() for one in board["panels"] if one["type"] == "table"]
    assert "Regressions" in [one["title"] for one in tables]
    assert [one["title"] for one in tables if "noValue" in str(one["fieldConfig"])] == []


@each_dashboard
def test_every_query_goes_to_the_provisioned_source(board):
    (source,) = load("grafana/datasources/prometheus.yml")["datasources"]
    targets = [target for panel in board["panels"] for target in panel["targets"]]
    for asker in (
        *board["panels"],
        *targets,
        *board["templating"]["list"],
        *board["annotations"].get("list", []),
    ):
        assert asker["datasource"] == {"type": source["type"], "uid": source["uid"]}
    assert (
        source["jsonData"]["timeInterval"] == load("prometheus/prometheus.yml")["global"]["scrape_interval"]
    )


@each_dashboard
def test_every_variable_is_defined_and_used(board):
    texts = [text for key in ("expr", "query", "url", "title") for text in everywhere(board, key)]
    used = {name for text in texts for name in re.findall(r"\$\{?([a-z]\w*)", text)}
    assert used == {variable["name"] for variable in board["templating"]["list"]}


def test_links_between_dashboards_set_every_variable():
    by_uid = {board["uid"]: board for board in dashboards().values()}
    links = [url for url in everywhere(by_uid, "url") if url.startswith("/d/")]
    assert links
    for url in links:
        target = by_uid[re.match(r"/d/([\w-]+)", url)[1]]
        shown = {variable["name"] for variable in target["templating"]["list"] if not variable.get("hide")}
        assert set(re.findall(r"var-(\w+)=", url)) == shown


def test_the_timeline_knows_every_device_state():
    (panel,) = [panel for panel in dashboards()["fleet"]["panels"] if panel["title"] == "Device state"]
    names = {
        key: one["text"] for key, one in panel["fieldConfig"]["defaults"]["mappings"][0]["options"].items()
    }
    assert names == dict(re.findall(r'(\d+) \* [^}]*state="([\w-]+)"', panel["targets"][0]["expr"]))
    assert set(names.values()) == set(get_args(DeviceState))


def test_a_virtual_time_or_count_is_never_shown_without_its_kind():
    panels = [panel for board in dashboards().values() for panel in board["panels"]]
    shown = [
        (panel, target)
        for panel in panels
        for target in panel["targets"]
        if re.search(r"nxlab_result_\w*(latency|cycles)", target["expr"])
        and not target["expr"].startswith("count")
    ]
    assert shown
    for panel, target in shown:
        in_table = panel["type"] == "table" and re.search(r"by \([^)]*kind", target["expr"])
        assert in_table or "$kind" in panel["title"] or "{{kind}}" in target["legendFormat"], panel["title"]


def test_the_scrape_configuration_and_rules_are_valid():
    promtool("check", "config", "--syntax-only", SHIPPED / "prometheus/prometheus.yml")
    promtool("check", "rules", SHIPPED / "prometheus/alerts.yml")


def test_every_alert_fires_in_some_case():
    promtool("test", "rules", CASES)
    cases = [
        case for group in everywhere(yaml.safe_load(CASES.read_text()), "alert_rule_test") for case in group
    ]
    firing = {case["alertname"] for case in cases if case.get("exp_alerts")}
    assert firing == set(everywhere(load("prometheus/alerts.yml"), "alert"))
