"""The pages that a team lives in, in headless Chromium, on a lab with a month of history."""

import pytest

from nxlab.report import wording
from support import browser, month
from support.bench import Bench
from support.team import Team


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
    paths += [f"sweeps/{made.sweep}", "regressions/1", f"series/{made.night['measured'][0]['series']}"]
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
    assert [one.split()[0] for one in needs] == ["regressed", "regressed", "failed", "offline"]
    assert f"over the budget of {month.BUDGET_MS} ms" in needs[2]
    assert page.inner_text("#devices h2") == "Devices 2 idle, 1 offline"
    follow(page, page.locator("#needs a"))
    assert page.inner_text("h1").startswith("Regression #")


def test_a_model_shows_its_versions_by_phone_against_its_budget(site, page):
    page.goto(f"{site.url}/models")
    assert texts(page, "#models li a") == ["upscaler", "classifier"]
    follow(page, page.locator("#models li a"))
    galaxy, published, pixel = texts(page, "#now .row:not(.heads)")
    (latest,) = [
        one["latest"]
        for one in site.ann.series()["series"]
        if (one["name"], one["model"]) == ("upscaler", "Galaxy S26")
    ]
    for words in (
        "Galaxy S26 nx",
        "over budget",
        f"{wording.ms(latest['latency_ms'])} of 4.6 ms",
        "1,100,000",
        "3 MiB session",
        "48 MiB peak",
        "psnr 31.25 dB at least 30",
    ):
        assert words in galaxy
    assert "@main" in published and "timing only" in published and "regressed" in pixel
    assert page.locator("#now .gauge.over-budget").count() == 1
    assert len(texts(page, "#open li")) == 2
    versions = texts(page, "#versions summary")
    assert [one.split()[0] for one in versions] == [commit[:8] for commit, _ in month.VERSIONS.values()][::-1]
    assert ["@main" in one for one in versions] == [False, True, False, False]
    assert page.get_attribute("#bundle a", "href").endswith(f"jobs/{site.made.published[-1]}/bundle")

    page.goto(f"{site.url}/models/classifier")
    assert [one.partition(" nightly")[0] for one in texts(page, "#now .name")] == [
        f"{phone} {backend}" for phone in ("Galaxy S26", "Pixel 10") for backend in ("nx", "cpu")
    ]
    assert page.inner_text("#established") == "4 series: 4 within budget."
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
    assert sorted(listed) == sorted(job["id"] for job in site.ann.jobs(1000)["jobs"]), "each job once"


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
