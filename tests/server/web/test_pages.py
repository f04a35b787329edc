"""The pages in headless Chromium. With NXLAB_SCREENSHOTS set to a folder, each is saved there."""

from types import SimpleNamespace

import httpx
import pytest

from nxlab.report import wording
from support import browser
from support.lab import LabFolder
from support.scripted import SHARPEN, Scripted
from support.virtual import wait_until

pytestmark = pytest.mark.docker
HOSTILE = '<script>"é,;'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with LabFolder(tmp_path_factory.mktemp("lab")) as lab:
        url, client = lab.serve(), lab.client
        pool = Scripted(lab, 2)
        options = {"repeat": 5, "warmup": 1, "mlia": False, "device": f"id={pool.ids[0]}"}

        def publish(commit):
            return lab.finish(SHARPEN, name="sharpen", publish="main", labels={"commit": commit}, **options)

        job = [publish(commit) for commit in ("3f9a1c2", "77d0b4e", HOSTILE)][-1]
        pool.fault(pool.ids[0], "firmware=2027.1", "slow=1.3")
        publish("c41e9aa")
        wait_until(lambda: client.regressions()["regressions"])
        comparison = client.wait(
            client.compare("sharpen@main", SHARPEN, name=HOSTILE, max_launches=6, **options)["id"]
        )
        client.drain(pool.ids[1], HOSTILE)
        client.submit(SHARPEN, device=f"id={pool.ids[1]}")
        token = client.create_token("reader", "viewer")["token"]
        yield SimpleNamespace(lab=lab, url=url, token=token, job=job, comparison=comparison, ids=pool.ids)


@pytest.fixture(scope="module")
def page(site):
    with browser.page(http_credentials={"username": "", "password": site.token}) as page:
        yield page


def text_of(page, name):
    browser.check_looks(page, name)
    return page.locator("main").text_content()


def test_the_fleet_and_why_a_job_waits(site, page):
    page.goto(site.url)
    text_of(page, "overview")
    assert all(device in page.inner_text("#devices") for device in site.ids)
    assert f"{site.ids[1]} is drained ({HOSTILE})" in page.inner_text("#queue")


def test_a_job_shows_the_numbers_of_its_document(site, page):
    page.goto(f"{site.url}/jobs")
    page.get_by_role("link", name=site.job["id"]).click()
    shown, (run,) = text_of(page, "job"), site.job["runs"]
    assert page.locator("circle").count() == len(run["latency_ms"]["samples"]) == 5
    assert page.locator(".stalls tr").count() > 0
    layer = run["cycles"]["layers"][0]
    numbers = [
        wording.ms(run["latency_ms"]["median"]),
        f"{run['cycles']['total']:,.0f}",
        f"{layer['cycles']:,.0f}",
    ]
    for words in (
        *numbers,
        layer["name"],
        run["provenance"]["runner"],
        HOSTILE,
        wording.VIRTUAL_NOTICE,
        "The log may quote source",
    ):
        assert words in shown


def test_a_comparison(site, page):
    page.goto(f"{site.url}/jobs/{site.comparison['id']}")
    assert HOSTILE in text_of(page, "comparison")
    assert page.locator(".tile .correct").count() == 2
    rows = [row.locator("td").all_inner_texts() for row in page.locator(".verdicts tbody tr").all()]
    assert rows == [wording.verdict_row(result) for result in site.comparison["results"]]


def test_a_series_marks_its_regression(site, page):
    page.goto(f"{site.url}/series?workload=other")
    assert page.locator("#series a").count() == 0
    page.goto(f"{site.url}/series?suite=@published&workload=sharpen@main")
    assert "emulated" in text_of(page, "all-series")
    page.locator("#series a").click()
    assert HOSTILE in text_of(page, "series")
    assert page.locator("svg").first.locator("circle").count() == 4
    assert page.locator("svg").first.locator(".mark").count() == 1
    page.locator("#regressions a").click()
    shown = text_of(page, "regression")
    assert all(words in shown for words in (HOSTILE, "c41e9aa", "firmware", "nxlab compare"))


def test_a_report_is_one_file_that_needs_no_lab(site, page, tmp_path):
    site.lab.run("report", site.job["id"], "--out", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert wording.ms(site.job["runs"][0]["latency_ms"]["median"]) in text_of(page, "report")
    assert page.locator("a").count() == 0


def test_pages_need_a_token_and_an_unknown_job_is_said_to_be(site, page):
    assert httpx.get(site.url, trust_env=False).status_code == 401
    assert page.goto(f"{site.url}/jobs/<b>x").status == 404
    assert "There is no job '<b>x'" in text_of(page, "not-found")
