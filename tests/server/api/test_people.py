"""Several people in one lab: tags, limits, suites, tokens and the audit trail."""

import re
import time

import httpx
import pytest

from nxlab.admin import backup
from nxlab.client import Client
from nxlab.home import Home
from nxlab.jobs import people
from nxlab.jobs.queue import matcher
from nxlab.server.api import trail
from nxlab.server.api.gate import Submitter
from nxlab.server.coordinator import nightly
from nxlab.store import audit
from nxlab.store.database import Database
from nxlab.tracking.regressions import views
from support.team import Team, refused
from support.virtual import wait_until, write_apk

MAIN = {"name": "net", "publish": "main"}
DAY_S = 86400


def trail_of(team, **filters):
    return [(one["user"], one["action"], one["subject"]) for one in team.boss.audit(**filters)["entries"]][
        ::-1
    ]


def test_a_tag_is_its_owners_until_they_unprotect_it_and_a_baseline_locks_no_one_out(bench):
    with Team(bench) as team:
        first = team.finish(team.ann, **MAIN)
        with refused("forbidden", "protected", "only ann"):
            team.bob.submit(team.workload(20), **MAIN)
        team.ann.unprotect("net@main")
        team.add_suite(team.boss, team.workload(20), 'baseline = "net@main"')
        moved = team.finish(team.bob, **MAIN)
        team.ann.protect("net@main")
        later = [team.finish(client, **MAIN) for client in (team.boss, team.ann)]
        tag = team.guest.published_history("net@main")
        assert (tag["owner"], tag["protected"], tag["baseline_of"]) == ("ann", True, ["nightly"])
        assert [(one["user"], one["job"]) for one in tag["history"]] == [
            (job["user"], job["id"]) for job in reversed([first, moved, *later])
        ]
        assert trail_of(team, action="published", limit=1) == [("ann", "published.publish", "net@main")]


@pytest.mark.parametrize("bob_is_first", [False, True])
def test_a_job_that_lost_the_race_for_a_tag_gives_its_series_no_point(team, bob_is_first):
    senders = [team.bob, team.ann] if bob_is_first else [team.ann, team.bob]
    sent = {client: client.submit(team.workload(), **MAIN)["id"] for client in senders}
    team.bench.play(only=sent[team.ann])
    team.bench.drain()
    assert team.bob.job(sent[team.bob])["published"] is None
    (series,) = team.guest.series()["series"]
    assert [one["job"] for one in team.bench.read(views.history, series["id"])["points"]] == [sent[team.ann]]


def test_a_job_gives_its_tag_points_only_once_it_is_published(team):
    team.bench.plug("c", model="Other")
    job = team.ann.submit(team.workload(), each="model", **MAIN)["id"]
    team.bench.set_away("c")
    team.bench.drain()
    assert (team.ann.job(job)["state"], team.guest.series()["series"]) == ("partial", [])
    team.bench.set_away("c", False)
    team.ann.rerun(job, missing=True)
    team.bench.drain()
    assert (team.ann.job(job)["published"], len(team.guest.series()["series"])) == ("net@main", 2)


@pytest.mark.parametrize("of_suite", [False, True])
def test_a_regression_is_its_suites_or_tags_owners_to_close(team, of_suite):
    def measure(cost_ms):
        if of_suite:
            team.add_suite(team.ann, team.workload(cost_ms), 'devices = "id=a"')
            team.night(team.bob)
        else:
            team.finish(team.bob if cost_ms > 10 else team.ann, team.workload(cost_ms), device="id=a", **MAIN)
            team.ann.unprotect("net@main")

    def offered(user):
        page = httpx.get(f"{team.url}/regressions/{first}", auth=("", team.tokens[user]), trust_env=False)
        return "/dismiss" in page.raise_for_status().text

    for cost_ms in (10, 10, 10, 13, 17):
        measure(cost_ms)
    first, second = (one["id"] for one in team.bench.regressions())
    assert [user for user in team.tokens if offered(user)] == ["ann", "boss"]
    for close in (team.bob.dismiss, lambda found: team.bob.accept(found, "mine")):
        with refused("forbidden", "ann's"):
            close(first)
    assert (team.ann.dismiss(first)["state"], team.boss.dismiss(second)["state"]) == ("dismissed",) * 2


def test_a_users_name_does_not_make_a_job_a_suites(team):
    team.add_suite(team.ann)
    team.limit(max_queued_jobs=1)
    request = {"subjects": [team.bench.subject(10)]}
    job = team.lab.submissions.submit(request, "suite:nightly")
    with refused("over-limit"):
        team.lab.submissions.submit(request, "suite:nightly")
    with refused("forbidden"):
        team.ann.cancel(job)
    assert team.ann.submit(team.workload())["state"] == "queued"


def test_protection_holds_against_a_job_in_flight_and_can_be_handed_over(team):
    first = team.finish(team.ann, **MAIN)
    team.ann.unprotect("net@main")
    late = team.bob.submit(team.workload(20), **MAIN)
    with refused("forbidden", "ann's"):
        team.bob.protect("net@main")
    assert "Only ann or an admin" in team.run("ann", "published", "protect", "net@main").stdout
    team.bench.drain()
    assert team.bob.job(late["id"])["published"] is None
    assert "only ann or an admin" in str([team.bob.job(late["id"]), team.bob.events(late["id"])])
    with refused("forbidden", "ann's"):
        team.bob.unprotect("net@main")
    assert re.search(rf"net@main +{first['id']} .* ann +protected", team.run("guest", "published").stdout)

    with refused("not-found", "no user 'bobb'"):
        team.ann.protect("net@main", owner="bobb")
    team.boss.protect("net@main", owner="bob")
    assert team.finish(team.bob, **MAIN)["published"] == "net@main"
    with refused("forbidden", "protected"):
        team.ann.submit(team.workload(), **MAIN)
    team.bob.unprotect("net@main")
    assert team.finish(team.ann, **MAIN)["published"] == "net@main"
    assert first["id"] in team.run("guest", "published", "history", "net@main").stdout


def test_a_suites_owner_cancels_and_completes_its_nights(team):
    team.add_suite(team.ann)
    night = team.ann.run_suite("nightly")["id"]
    nightly.run_nights(team.lab.nights)
    (job,) = team.ann.night(night)["jobs"]
    for change in (lambda: team.bob.cancel(job), lambda: team.bob.cancel_suite("nightly")):
        with refused("forbidden", "ann's"):
            change()
    assert "cancelled 1 night" in team.run("ann", "suite", "cancel", "nightly").stdout
    team.bench.drain()
    assert (team.ann.job(job)["state"], team.ann.night(night)["measured"], team.events()) == (
        "cancelled",
        [],
        [],
    )
    with refused("forbidden", "ann's"):
        team.bob.rerun(job, missing=True)
    team.ann.rerun(job, missing=True)
    team.bench.drain()
    assert team.ann.night(night)["state"] == "passed"
    assert team.ann.cancel_suite("nightly")["nights"] == []


def test_others_start_only_a_few_nights_and_cancel_only_those(team):
    team.add_suite(team.ann)
    own = [team.ann.run_suite("nightly")["id"] for _ in range(7)]
    theirs = [team.bob.run_suite("nightly", request_id=str(n))["id"] for n in range(5)]
    with refused("over-limit", "limits.max_nights"):
        team.bob.run_suite("nightly")
    assert team.bob.run_suite("nightly", request_id="0")["id"] == theirs[0]
    assert team.bob.cancel_suite("nightly")["nights"] == theirs
    team.limit(max_queued_jobs=len(own))
    with refused("over-limit", "limits.max_queued_jobs"):
        team.ann.run_suite("nightly")


def test_a_schedule_is_no_way_round_the_limit_on_the_queue(team):
    def schedule(client, name):
        cells = f'[[workloads]]\npath = "{team.workload()}"\ndevices = ["id=a", "id=b"]'
        (path := team.folder / f"{name}.toml").write_text(f'cron = "@daily"\nzone = "UTC"\n{cells}')
        client.add_suite(path)

    team.limit(max_queued_jobs=3)
    for client, name in ((team.ann, "first"), (team.ann, "first"), (team.bob, "second")):
        schedule(client, name)
    with refused("over-limit", "4 jobs a night", "limits.max_queued_jobs"):
        schedule(team.ann, "third")


def test_reservations_are_bounded_but_for_admins(team):
    with refused("over-limit", "168 hours", "limits.max_reservation_s"):
        team.ann.reserve("a", 366 * DAY_S)
    team.boss.drain("b")
    with refused("forbidden", "drained"):
        team.ann.reserve("b", 60)
    team.limit(max_reserved_devices=1, users={"bob": {"max_reservation_s": 30 * DAY_S}})
    team.ann.reserve("model=Phone", 3 * DAY_S)
    team.boss.resume("b")
    with refused("over-limit", "limits.max_reserved_devices"):
        team.ann.reserve("b", 60)
    team.bob.release(team.bob.reserve("b", 20 * DAY_S)["devices"][0]["reservation"]["id"])
    team.boss.reserve("b", 366 * DAY_S)
    reserved = [("ann", "a"), ("bob", "b"), ("boss", "b")]  # and none of the refusals
    assert [(user, device) for user, _, device in trail_of(team, action="reservations.reserve")] == reserved


def test_priority_and_queue_are_bounded_but_for_admins_and_the_labs_owner(team):
    workload = team.workload()
    for too_high in (
        lambda: team.ann.submit(workload, priority=51),
        lambda: team.ann.compare(workload, workload, priority=51),
        lambda: team.ann.sweep(workload, {"shape": ["1,2"]}, priority=51),
    ):
        with refused("over-limit", "at most 50", "limits.max_priority"):
            too_high()
    assert team.ann.submit(workload, priority=50)["priority"] == 50
    cancelled = team.ann.cancel(team.ann.submit(workload)["id"])
    team.limit(max_queued_jobs=2)
    last = team.ann.submit(workload, request_id="again")
    for more in (
        lambda: team.ann.submit(workload),
        lambda: team.ann.rerun(last["id"]),
        lambda: team.ann.rerun(cancelled["id"], missing=True),
    ):
        with refused("over-limit", "2 unfinished jobs"):
            more()
    assert team.ann.submit(workload, request_id="again")["id"] == last["id"]
    assert team.bob.submit(workload)["state"] == "queued"
    assert [team.boss.submit(workload, priority=100)["priority"] for _ in range(3)] == [100] * 3
    request = {"subjects": [team.bench.subject(10)], "options": {"priority": 100}}
    owners = [team.lab.submissions.submit(request, people.lab_owner()) for _ in range(3)]
    assert {team.boss.job(job)["priority"] for job in owners} == {100}


def test_a_token_named_after_the_labs_account_keeps_its_limits(team):
    token = team.boss.create_token(people.lab_owner())["token"]
    with Client(team.url, token) as namesake, refused("over-limit", "at most 50"):
        namesake.submit(team.workload(), priority=100)


def test_a_suite_above_its_owners_priority_is_refused_but_one_that_is_stored_still_runs(team):
    path = team.folder / "urgent.toml"
    path.write_text(f'priority = 40\n[[workloads]]\npath = "{team.workload()}"\n')
    team.ann.add_suite(path)
    team.limit(max_priority=30)
    with refused("over-limit", "urgent.toml", "at most 30"):
        team.ann.add_suite(path)
    (job,) = team.night(team.ann, "urgent")["jobs"]
    assert [team.ann.job(job)[key] for key in ("state", "priority")] == ["passed", 30]


def test_a_variant_that_a_limit_refused_is_rerun_as_it_was_asked_for(team):
    for name in ("old", "new"):
        write_apk(apk := team.folder / f"{name}.apk")
        team.boss.add_runner(apk, name=name)
    team.limit(max_queued_jobs=1)
    _, row = team.ann.sweep(team.workload(), {"runner": ["old", "new"]})["rows"]
    assert row["job"]["error"]["code"] == "over-limit"
    team.bench.drain()
    team.ann.rerun(row["job"]["id"])
    team.bench.drain()
    again = team.bench.jobs()[-1]
    assert (again.state, again.sides[0].runner.name) == ("passed", "new")


def test_a_run_that_holds_its_device_too_long_is_cancelled(team):
    jobs = [client.submit(team.workload())["id"] for client in (team.ann, team.boss)]
    matcher.match(team.lab.database, team.lab.transitions, team.lab.durable)
    team.lab.allowances.cancel_overlong()
    assert "cancelled" not in str(team.ann.events(jobs[0]))
    team.limit(max_run_s=0.001)
    team.lab.allowances.cancel_overlong()
    team.bench.drain()
    assert [team.boss.job(job)["state"] for job in jobs] == ["cancelled", "passed"]
    assert "limits.max_run_s" in str(team.ann.events(jobs[0]))


def test_revoking_lists_a_leavers_work_and_can_end_it(team):
    team.finish(team.ann, **MAIN)
    team.add_suite(team.ann)
    team.add_suite(team.bob, name="bobs")
    nights = [team.ann.run_suite(name)["id"] for name in ("nightly", "bobs")]
    nightly.run_nights(team.lab.nights)
    team.ann.reserve("a", DAY_S)
    own, kept = (client.submit(team.workload())["id"] for client in (team.ann, team.bob))
    jobs = {own, *(job for night in nights for job in team.ann.night(night)["jobs"])}

    said = team.run("boss", "token", "revoke", "ann").stdout
    assert all(
        word in said for word in ("reservations: a", "suites: nightly", *jobs, "net@main", "--end-work")
    )
    assert team.boss.job(own)["state"] == "queued"
    ended = team.boss.revoke_token("ann", end_work=True)
    assert set(ended["holdings"]["jobs"]) == jobs and len(jobs) == 3
    team.bench.drain()
    assert {team.boss.job(job)["state"] for job in jobs} == {"cancelled"}
    assert team.boss.job(kept)["state"] == "passed"
    assert [suite["name"] for suite in team.boss.suites()["suites"]] == ["bobs"]
    assert not any(device["reservation"] for device in team.boss.devices()["devices"])
    with refused("not-found"):
        team.boss.revoke_token("nobody", end_work=True)


def test_a_token_shows_its_last_use_and_expires(team):
    def listed():
        return next(one for one in team.boss.tokens()["tokens"] if one["name"] == "ci")

    with Client(team.url, team.run("boss", "token", "create", "ci", "--expires", "90d").stdout) as client:
        assert listed()["last_used_at"] is None
        client.jobs()
    assert listed()["last_used_at"] and listed()["expires_at"][:10] == time.strftime(
        "%F", time.gmtime(time.time() + 90 * DAY_S)
    )
    with Client(team.url, team.boss.create_token("brief", expires_in_s=0.001)["token"]) as client:
        wait_until(lambda: any(one["expired"] for one in team.boss.tokens()["tokens"]))
        with refused("unauthenticated", "expired"):
            client.jobs()
    assert re.search(r"brief .* expired", team.run("boss", "token", "list").stdout)


def test_the_trail_has_each_change_and_outlives_gc_and_a_restore(team, tmp_path):
    job = team.ann.submit(team.workload(), priority=3)["id"]
    with refused("forbidden"):
        team.bob.cancel(job)
    team.ann.cancel(job[:6])
    team.boss.drain("a", "a cracked screen")
    secret = team.boss.create_token("ci")["token"]
    team.add_suite(team.bob)
    team.bob.remove_suite("nightly")
    team.boss.gc(0, dry_run=True)
    assert team.boss.gc(0)["jobs"] == 1
    expected = [
        ("ann", "jobs.submit", job),
        ("ann", "jobs.cancel", job),
        ("boss", "devices.drain", "a"),
        ("boss", "tokens.create", "ci"),
        ("bob", "suites.add", "nightly"),
        ("bob", "suites.remove", "nightly"),
        ("boss", "gc.collect", ""),
    ]
    assert trail_of(team) == expected
    assert trail_of(team, user="boss", subject="c") == [expected[3]]
    assert trail_of(team, before=3) == expected[:2] and trail_of(team, action="%") == []
    shown = team.run("boss", "audit").stdout
    assert "reason=a cracked screen" in shown and "priority=3" in shown
    assert secret not in str(team.boss.audit())

    backup.backup(team.lab.home, None, tmp_path / "saved")
    backup.restore(home := Home(tmp_path / "new"), None, tmp_path / "saved")
    with (database := Database(None, home.database)).read() as connection:
        restored = [one.action for one in reversed(audit.newest(connection, 100))]
    database.close()
    assert restored == [*(action for _, action, _ in expected), "lab.restore"]


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_a_route_added_later_is_audited_without_a_word_in_it(team, method):
    @team.app.api_route("/api/v1/gadgets", methods=[method])
    def polish_gadget(_: Submitter):
        return {"id": "g1"}

    headers = {"Authorization": f"Bearer {team.tokens['ann']}"}
    httpx.request(method, f"{team.url}/api/v1/gadgets", headers=headers, trust_env=False).raise_for_status()
    assert trail_of(team) == [("ann", "gadgets.polish", "g1")]
    assert set(trail.NOT_CHANGES) == {"analyses", "blobs", "inspections"}
