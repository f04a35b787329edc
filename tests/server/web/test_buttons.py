"""The pages' buttons, in headless Chromium and against requests from elsewhere."""

import re

import httpx

from support import browser


def signed_in(team, user):
    return httpx.Client(base_url=team.url, auth=("", team.tokens[user]), trust_env=False)


def labels(team, user, path):
    with signed_in(team, user) as client:
        return re.findall(r"<button formaction[^>]*>([^<]+)", client.get(path).raise_for_status().text)


def regress(team, cost_ms):
    team.add_suite(team.ann, team.workload(cost_ms))
    return team.night(team.ann)["regressed"][0]["id"]


def test_each_button_does_what_it_says(team):
    team.add_suite(team.ann)
    for _ in range(5):
        team.night(team.ann)
    with browser.page(http_credentials={"username": "", "password": team.tokens["boss"]}) as page:

        def press(label, within="main"):
            with page.expect_navigation():
                page.locator(within).get_by_role("button", name=label).first.click()

        accepted = regress(team, 13)
        assert labels(team, "guest", f"/regressions/{accepted}") == []
        page.goto(f"{team.url}/regressions/{accepted}")
        page.get_by_role("button", name="Accept").click()
        assert page.locator("[name=reason]:focus").count() == 1
        page.fill("[name=reason]", " ")
        press("Accept")
        assert "Say why" in page.inner_text("main")
        page.go_back()
        page.fill("[name=reason]", "<b>a larger network, é</b>")
        press("Accept")
        assert "Accepted by boss: <b>a larger network, é</b>" in page.inner_text("main")
        page.goto(f"{team.url}/regressions/{(dismissed := regress(team, 17))}")
        press("Dismiss")
        assert team.ann.regression(dismissed)["state"] == "dismissed"

        page.set_viewport_size({"width": 400, "height": 800})
        page.goto(team.url)
        for label, state in (("Drain", "drained"), ("Resume", "idle")):
            box = page.get_by_role("button", name=label).first.bounding_box()
            assert box["x"] + box["width"] < 400
            press(label, "#devices")
            assert team.ann.devices()["devices"][0]["state"] == state
        # Chromium refreshes a page that is at a fragment only if it is told where to go.
        assert page.get_attribute("[http-equiv=refresh]", "content").endswith("url=./")

        job = team.ann.submit(team.workload())["id"]
        page.goto(f"{team.url}/jobs/{job}")
        for label, state in (
            ("Cancel", "cancelled"),
            ("Run what is missing", "queued"),
            ("Cancel", "cancelled"),
        ):
            press(label)
            assert team.ann.job(job)["state"] == state
        press("Run again")
        assert page.url == f"{team.url}/jobs/{team.ann.jobs(user='boss')['jobs'][0]['id']}"
    trail = team.boss.audit(user="boss")["entries"][::-1]
    assert [one["action"].partition(".")[2] for one in trail] == [
        *("accept", "dismiss", "drain", "resume"),
        *("cancel", "rerun", "cancel", "rerun"),
    ]
    assert trail[0]["details"] == {"reason": "<b>a larger network, é</b>"}


def test_buttons_are_offered_by_role_and_a_saved_report_has_none(team):
    job = team.ann.submit(team.workload())["id"]
    offered = {user: labels(team, user, f"/jobs/{job}") + labels(team, user, "/") for user in team.tokens}
    assert offered == {"ann": ["Cancel"], "bob": [], "boss": ["Cancel", "Drain", "Drain"], "guest": []}
    with signed_in(team, "boss") as client:
        assert "<form" not in client.get(f"/api/v1/jobs/{job}/report").text


def test_resume_is_offered_just_where_it_undoes_something(team):
    team.ann.reserve("a", 60)
    team.boss.drain("a")
    team.boss.drain_host("rack")
    assert [one["state"] for one in team.boss.devices()["devices"]] == ["reserved", "drained"]
    assert labels(team, "boss", "/") == ["Resume", "Drain"]


def test_a_form_needs_its_readers_own_key_and_to_come_from_the_lab(team):
    job = team.ann.submit(team.workload())["id"]
    other = team.bob.submit(team.workload())["id"]
    with signed_in(team, "ann") as ann, signed_in(team, "bob") as bob:
        key, bobs = (
            re.search(r'name="key" value="(\w+)"', client.get(f"/jobs/{own}").text)[1]
            for client, own in ((ann, job), (bob, other))
        )
        path = f"/actions/jobs/{job}/cancel"
        refusals = [
            ann.post(path, data={"key": ""}),
            ann.post(path, data={"key": bobs}),
            ann.post(path, data={"key": "é"}),
            ann.post(path, data={"key": key}, headers={"Sec-Fetch-Site": "cross-site"}),
            ann.post(path, data={"key": key}, headers={"Sec-Fetch-Site": "same-site"}),
            bob.post(path, data={"key": bobs}),  # it is not his job
        ]
        assert {answer.status_code for answer in refusals} == {403}
        assert ann.post(f"/api/v1/jobs/{job}/cancel", data={"key": key}).status_code == 401
        assert team.ann.job(job)["state"] == "queued"
        assert ann.post(path, data={"key": key}, headers={"Sec-Fetch-Site": "same-origin"}).status_code == 303
    assert team.ann.job(job)["state"] == "cancelled"
