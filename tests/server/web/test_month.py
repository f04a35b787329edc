"""The pages that a team lives in, in headless Chromium, on a lab with a month of history."""

import json
import math
import re

import pytest

from nxlab.report import wording
from support import browser, month
from support.bench import Bench
from support.prometheus import Prometheus, Scrape, dashboards, fill, promtool
from support.team import Team
from support.virtual import wait_until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Bench(tmp_path_factory.mktemp("month") / "lab") as bench, Team(bench) as team:
        team.made = month.live(team)
        yield team


@pytest.fixture(scope="module")
def page(site):
    with browser.page(1000, http_credentials={"username": "", "password": site.tokens["bob"]}) as page:
        yield page


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def follow(page, locator):
    with page.expect_navigation():
        locator.first.click()


def test_every_page_fits_a_phone_and_a_desk_in_light_and_dark(site, page):
    made = site.made
    paths = [
        "",
        "models",
        "models/upscaler",
        "models/classifier",
        "jobs",
        "jobs?search=upscaler+bob",
        "series",
    ]
    paths += [f"compare?job={made.old}&job={made.new}", f"nights/{made.night['id']}", f"jobs/{made.new}"]
    paths += [
        f"sweeps/{made.sweep}",
        "regressions/1",
        "incidents/1",
        f"series/{made.night['measured'][0]['series']}",
    ]
    for number, path in enumerate(paths):
        assert page.goto(f"{site.url}/{path}").status == 200
        page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
        for width in (400, 1000):
            page.set_viewport_size({"width": width, "height": 800})
            browser.check_looks(page, f"month-{number}-{width}")


def test_the_home_page_opens_with_what_needs_a_person(site, page):
    page.goto(site.url)
    needs = texts(page, "main > section:first-of-type li")
    assert page.inner_text("h1") == f"{len(needs)} things need a person"
    assert [one.split()[0] for one in needs] == ["incident", *["regressed"] * 3, "failed", "offline"]
    assert f"over the budget of {month.BUDGET_MS} ms" in needs[4]
    assert page.inner_text("#devices h2") == "Devices 3 idle, 1 offline"
    follow(page, page.locator("#needs a"))
    assert page.inner_text("h1").startswith("Incident #1")
    assert len(texts(page, "#moved tbody tr")) == 5


def test_a_model_shows_its_versions_by_phone_against_its_budget(site, page):
    page.goto(f"{site.url}/models")
    assert texts(page, "#models li a") == ["classifier", "depth", "segmenter", "upscaler"]
    follow(page, page.get_by_role("link", name="upscaler"))
    compact, published, flagship, slow = texts(page, "#now .row:not(.heads)")
    (latest,) = [
        one["latest"]
        for one in site.ann.series()["series"]
        if (one["name"], one["model"]) == ("upscaler", "Compact")
    ]
    for words in (
        "Compact nx",
        "over budget",
        f"{wording.ms(latest['latency_ms'])} of 4.6 ms",
        "1,100,000",
        "3 MiB session",
        "48 MiB peak",
        "psnr 31.25 dB at least 30",
    ):
        assert words in compact
    assert "@main" in published and "timing only" in published and "regressed" in flagship
    assert page.locator("#now .gauge.over-budget").count() == 1
    assert len(texts(page, "#open li")) == 4 and "Tablet" in slow and "sees changes from" in flagship
    versions = texts(page, "#versions summary")
    assert [one.split()[0] for one in versions] == [commit[:8] for commit, _ in month.VERSIONS.values()][::-1]
    assert ["@main" in one for one in versions] == [False, True, False, False]
    assert page.get_attribute("#bundle a", "href").endswith(f"jobs/{site.made.published[-1]}/bundle")

    page.goto(f"{site.url}/models/classifier")
    assert [one.partition(" nightly")[0] for one in texts(page, "#now .name")] == [
        f"{phone} {backend}" for phone in ("Compact", "Flagship", "Tablet") for backend in ("nx", "cpu")
    ]
    assert page.inner_text("#established") == "6 series: 2 in incident, 4 within budget."
    assert page.goto(f"{site.url}/models/none").status == 404


def test_jobs_are_folded_under_their_parents(site, page):
    page.goto(f"{site.url}/jobs")
    bisection, sweep, reruns, night = texts(page, "#jobs summary")[:4]
    assert bisection.startswith("Bisection of upscaler 2 steps;") and sweep.startswith(
        "Sweep of denoiser 3 jobs"
    )
    assert reruns == "1 rerun" and night.startswith("nightly, night of") and "failed" in night
    rerun = page.get_by_role("link", name=site.made.rerun)
    assert rerun.count() == 0
    page.locator("summary.reruns").click()
    assert rerun.is_visible()
    listed = page.eval_on_selector_all("#jobs small > a.mono", "all => all.map(one => one.textContent)")
    left_out = sum(map(int, re.findall(r"And (\d+) more", page.locator("#jobs").text_content())))
    assert len(set(listed)) == len(listed) == len(site.ann.jobs(1000)["jobs"]) - left_out


def test_two_jobs_are_found_picked_and_compared(site, page):
    made = site.made
    page.goto(f"{site.url}/jobs")
    page.fill("[name=search]", "Upscaler wider-é")
    follow(page, page.get_by_role("button", name="Search"))
    rows = texts(page, "#jobs .job")
    assert len(rows) == 3 and all("psnr 31.25 dB" in row for row in rows)
    page.get_by_label(f"Pick {made.new}").check()
    follow(page, page.get_by_role("button", name="Compare"))
    assert "Tick two jobs" in page.inner_text(".notice")
    for job in (made.new, made.old):
        page.get_by_label(f"Pick {job}").check()
    follow(page, page.get_by_role("button", name="Compare"))
    a, b = (site.bob.job(job)["runs"][0]["latency_ms"]["median"] for job in (made.old, made.new))
    shown = texts(page, ".pair tbody tr")
    assert shown[0] == f"latency {wording.ms(a)} {wording.ms(b)} {100 * (b / a - 1):+.1f} %"
    assert "no verdict" in page.inner_text("h1")
    assert "psnr against target 31.25 dB 31.25 dB not alike" in shown, "they share no data set"

    follow(page, page.get_by_role("button", name="Run a comparison"))
    site.bench.drain()
    job = site.bob.job(page.url.rpartition("/")[2])
    assert (job["kind"], job["user"], job["verdict"]) == ("compare", "bob", "regressed")


def test_prometheus_answers_for_incidents_backends_and_memory(site, tmp_path):
    scrape, (incident,) = Scrape.of(site.url, site.tokens["guest"]), site.ann.incidents()["incidents"]
    promtool("check", "metrics", input=scrape.text)
    assert scrape.value("nxlab_incident_series", cause="phone", device="d") == 5
    assert scrape.value("nxlab_incident_ratio") == incident["ratio"] == pytest.approx(1.15, abs=0.01)
    for name in ("nxlab_result_peak_memory_bytes", "nxlab_cell_outcome"):
        assert {one.labels["backend"] for one in scrape.find(name, workload="classifier")} == {"nx", "cpu"}
    with Prometheus(tmp_path / "prometheus", site.url, site.tokens["guest"]) as prometheus:
        (alert,) = wait_until(lambda: prometheus.firing("NxlabIncident"))
        assert alert["annotations"]["summary"] == "One cause has moved 5 series: phone, on d"
        asked = []
        for board in (dashboards()["performance"], dashboards()["model"]):
            chosen = prometheus.variables(board)
            if board["uid"] == "nxlab-model":
                (series,) = [one for one in site.ann.series()["series"] if one["name"] == "depth"]
                chosen |= {
                    "suite": "nightly",
                    "workload": "depth",
                    "device_model": series["model"],
                    "variant": series["variant"],
                }
            queries = [(target, panel) for panel in board["panels"] for target in panel["targets"]]
            for target, panel in (*queries, *((marks, marks) for marks in board["annotations"]["list"])):
                if re.search(r"nxlab_incident|least_change|memory|by \([^)]*backend", target["expr"]):
                    found = prometheus.now(fill(target["expr"], chosen))
                    named = re.findall(r"(?:\{\{|__field\.labels\.|__data\.fields\.)(\w+)", json.dumps(panel))
                    assert found and all(
                        math.isfinite(value) and set(named) <= labels.keys() for labels, value in found
                    ), target["expr"]
                    asked.append(target)
        assert len(asked) == 14


def test_an_incident_is_closed_once_by_its_owner(site, page):
    page.goto(f"{site.url}/incidents/1")
    assert page.get_by_role("button").count() == 0
    owner = page.context.browser.new_page(http_credentials={"username": "", "password": site.tokens["ann"]})
    owner.goto(f"{site.url}/incidents/1")
    owner.fill("[name=reason]", "a new case")
    follow(owner, owner.get_by_role("button", name="Accept"))
    assert "by ann: a new case" in owner.inner_text("main")
    page.goto(site.url)
    assert "incident" not in page.inner_text("#needs")
