"""What may be bundled, and bundles of workloads that came ready. The phones are played."""

import json

from support.bundles import printed_by
from support.quality import BRIEF
from support.team import refused

QUICK = {"device": "id=a", **BRIEF}
AWKWARD = 'a "b" ??/ \\ */ é1'


def test_only_a_run_that_passed_is_bundled_and_only_for_a_submitter(team):
    out = team.folder / "out"
    waiting = team.ann.submit(team.workload(), **QUICK)
    with refused("not-bundled", "yet", "--wait"):
        team.ann.bundle(waiting["id"], out)
    slow = team.finish(team.ann, max_latency_ms=0.001, **QUICK)
    narrow = team.finish(team.ann, max_latency_ms=0.001, only_metrics=["latency"], **QUICK)
    both = team.ann.compare(waiting["id"], waiting["id"], device="id=a")
    for job, why in ((slow, "did not pass"), (narrow, "only some of its checks"), (both, "a comparison")):
        with refused("not-bundled", why):
            team.ann.bundle(job["id"], out)
    with refused("forbidden"):
        team.guest.bundle(waiting["id"], out)
    assert not out.exists()


def test_a_published_name_is_bundled_over_its_last_bundle_but_over_no_other_file(team):
    out = team.folder / "out"
    for cost_ms in (10, 9):
        job = team.finish(
            team.ann, team.workload(cost_ms), name="net", publish="main", timing_only=True, **QUICK
        )
        manifest = team.ann.bundle("net@main", out)
    assert (manifest["job"], manifest["published"]) == (job["id"], "net@main")
    assert "It was only timed: its quality was not judged." in manifest["cautions"]
    assert job["id"] in (out / "model.h").read_text()
    (out / "model.h").write_text("mine")
    assert "is in the way" in team.run("ann", "bundle", "net@main", "--out", out, code=2).stderr
    assert (out / "model.h").read_text() == "mine"


def test_a_users_text_stays_text_in_the_header(team):
    path = team.workload() / "scenario.json"
    first = next(iter(json.loads(path.read_text())["resources"][0].values()))["uid"]
    path.write_text(path.read_text().replace(json.dumps(first), json.dumps(AWKWARD)))
    job = team.finish(team.ann, path, name="3 */ é", **QUICK)
    team.ann.bundle(job["id"], out := team.folder / "out")
    assert printed_by("puts(n3_resources[0].uid);", out, team.folder) == [AWKWARD]
