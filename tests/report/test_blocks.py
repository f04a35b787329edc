"""One model lies under the terminal, Markdown, HTML and JUnit."""

import html as entities
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from nxlab.client.own_files import is_report
from nxlab.jobs import views
from nxlab.readings import METRICS, Metric
from nxlab.report import html, jobs, junit, markdown, sweep_table, sweeps_and_nights, terminal, wording
from nxlab.report.blocks import Drawing, Fact, Failure, Figure, Group, In, Note, Section, Table, Tile
from nxlab.store import jobs as stored
from support.bench import Bench

SAID = "a made-up remark"
HOSTILE = "<b>@all</b> | [red]*x*\x1b[2J\uffff"


@pytest.fixture(scope="module")
def night_and_job(tmp_path_factory):
    with Bench(tmp_path_factory.mktemp("bench")) as bench:
        bench.add_suite(workload={"devices": ["id=a"]})
        night = bench.night()
        return night, bench.read(views.document, bench.read(stored.get, night["measured"][0]["job"]))


@pytest.fixture
def job(night_and_job):
    return night_and_job[1]


@pytest.fixture
def drawn(capsys):
    def in_each_format(report):
        terminal.show(report)
        return {
            In.TERMINAL: capsys.readouterr().out,
            In.MARKDOWN: markdown.text(report),
            In.JUNIT: junit.text(report),
            In.PAGE: str(html.text(report)),
        }

    return in_each_format


def every_block(text):
    return [
        Fact("label", text),
        Figure("label", text, tile=Tile("Label", text), rank=9),
        Note(text),
        Failure("label", text),
        Table(["name", ">value"], [["row", text]]),
        Group("Title", [Note(text)], folded=True),
    ]


def in_its_run(report, block):
    sections = [replace(one, blocks=[*one.blocks, block]) if one.case else one for one in report.blocks]
    return replace(report, blocks=sections)


@pytest.mark.parametrize("block", every_block(SAID), ids=lambda block: type(block).__name__)
def test_a_new_block_reaches_all_four_formats(job, drawn, block):
    assert not any(SAID in text for text in drawn(jobs.report(job)).values())
    texts = drawn(in_its_run(jobs.report(job), block))
    assert {medium: text.count(SAID) for medium, text in texts.items()} == dict.fromkeys(In, 1)
    assert SAID in ElementTree.fromstring(texts[In.JUNIT]).find(".//testcase/system-out").text


def test_so_does_a_new_section(job, drawn):
    report = jobs.report(job)
    texts = drawn(replace(report, blocks=[*report.blocks, Section("More", [Note(SAID)])]))
    assert all("More" in text and SAID in text for text in texts.values())


@pytest.mark.parametrize("medium", In)
def test_a_block_is_only_where_it_says(job, drawn, medium):
    texts = drawn(in_its_run(jobs.report(job), Note(SAID, where=medium)))
    assert [one for one, text in texts.items() if SAID in text] == [medium]


def test_what_a_page_draws_is_said_in_words_elsewhere(job, drawn):
    chart = Drawing("launches", [[("made-up row", job["runs"][0]["latency_ms"])], ""], [Note(SAID)])
    texts = drawn(in_its_run(jobs.report(job), chart))
    assert [one for one, text in texts.items() if "made-up row" in text] == [In.PAGE]
    assert {one for one, text in texts.items() if SAID in text} == set(In.TEXT)


def test_a_reading_that_this_client_has_no_row_for_is_shown(job, drawn):
    (run,) = job["runs"]
    newer = {**run, "readings": [*run["readings"], {"metric": "energy_used", "unit": "mJ", "value": 12.5}]}
    for text in drawn(jobs.report({**job, "runs": [newer]})).values():
        assert "energy used" in text.lower() and "12.50 mJ" in text


def test_users_text_stays_text(job, drawn):
    report = jobs.report({**job, "name": HOSTILE, "labels": {HOSTILE: HOSTILE}})
    for block in every_block(HOSTILE):
        report = in_its_run(report, block)
    texts, kept = drawn(report), HOSTILE.partition("\x1b")[0]
    assert texts[In.TERMINAL].count(kept) == 7 and "\x1b" not in texts[In.TERMINAL]
    assert not re.search(r"<b>|@all|[^\\]\[red|[^\\]\*x|\x1b", texts[In.MARKDOWN])
    assert "<b>@all" not in texts[In.PAGE] and entities.unescape(texts[In.PAGE]).count(kept) == 7
    assert ElementTree.fromstring(texts[In.JUNIT]).find(".//system-out").text.count(kept) == 6


def test_a_report_file_is_known_as_nxlabs_own(job, tmp_path):
    report = jobs.report(job)
    for text in (
        markdown.text(report),
        junit.text(report),
        junit.text(replace(report, members=[report] * 2)),
    ):
        (tmp_path / "report").write_text(text, encoding="utf-8")
        assert is_report(tmp_path / "report")


def test_a_night_is_drawn_from_the_same_blocks(night_and_job, drawn):
    night, job = night_and_job
    assert all(job["id"] in text for text in drawn(sweeps_and_nights.of_night(night)).values())


def test_a_made_up_metric_has_a_column_in_a_night_and_in_a_sweep(bench, drawn, monkeypatch):
    monkeypatch.setitem(METRICS, "energy", Metric("energy", "mJ", "run", lambda _: 12.5))
    bench.add_suite(workload={"devices": ["id=a"]})
    night = bench.night()
    job = bench.read(views.document, bench.read(stored.get, night["measured"][0]["job"]))
    rows = [{"variant": {"param.width": 8}, "job": job}]
    sweep = {"id": "sweep-1", "name": "net", "state": "passed", "rows": rows}
    sweep["results"] = sweep_table.results(rows)
    for report in (sweeps_and_nights.of_night(night), sweeps_and_nights.of_sweep(sweep)):
        assert all("energy" in text and "12.50 mJ" in text for text in drawn(report).values())
    assert list(sweep_table.flat(sweep)[0].items())[-2:] == [("error", None), ("energy_mJ", 12.5)]


def test_the_answer_comes_before_every_caution(job, drawn):
    report = replace(jobs.report(job), cautions=[Note(f"{SAID} {n}", "warn") for n in range(5)], headline="")
    latency = wording.ms(job["runs"][0]["latency_ms"]["median"])
    for text in drawn(report).values():
        assert text.index(latency) < text.index(SAID) and text.count(SAID) == 5


def test_a_night_begins_with_its_counts(night_and_job, drawn):
    texts = drawn(sweeps_and_nights.of_night(night_and_job[0]))
    for medium in (In.TERMINAL, In.MARKDOWN):
        assert "1 measured" in texts[medium].splitlines()[0] and texts[medium].count("1 measured") == 1


def test_operators_and_errors_are_listed_once(job, drawn):
    off_nx = [
        {"type": f"Op{n}", "spirv_id": n, "location": None, "segment": 0, "float": False} for n in range(9)
    ]
    error = {"kind": "workload", "code": "wrong-output", "message": SAID}
    (run,) = job["runs"]
    run = {**run, "off_nx": off_nx, "notes": [wording.off_nx_note(off_nx)], "error": error, "state": "failed"}
    runs = [{**run, "device": {**run["device"], "id": name}} for name in "abc"]
    texts = drawn(jobs.report({**job, "runs": runs, "error": error}))
    assert [texts[medium].count("Op8") for medium in (In.TERMINAL, In.PAGE)] == [1, 1]
    assert [texts[medium].count(SAID) for medium in (In.TERMINAL, In.MARKDOWN, In.PAGE)] == [1, 1, 1]
    assert len(ElementTree.fromstring(texts[In.JUNIT]).findall(".//failure")) == 3
