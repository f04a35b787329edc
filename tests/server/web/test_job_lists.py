"""Searching, paging and folding jobs, on both databases."""

import httpx
import pytest

from nxlab.server.web import job_lists
from nxlab.store import jobs, tables
from support.team import Team


def test_a_search_finds_jobs_by_all_its_words(bench):
    with Team(bench) as team:
        labels = {"commit": "3f9a1c2e77", "branch": 'wider-é "50%"'}
        first = team.finish(team.ann, name="Net_large", labels=labels)["id"]
        second = team.finish(team.bob, name="net-small", labels={"branch": "main"})["id"]
        again = team.bob.rerun(first)["id"]

        def found(**wanted):
            return [job["id"] for job in team.guest.jobs(**wanted)["jobs"]]

        assert found(search="NET") == [again, second, first]
        assert found(search="net ann") == found(search="3F9A ann") == [first]
        for words in ("net_", "wider-é", '"50%"', "branch=wider", first[:5]):
            assert found(search=words) == [again, first], words
        assert found(search=second) == found(search="small  main") == [second]
        assert found(search="net nothing") == found(search="n%t") == []
        assert found(labels=labels, user="ann") == [first] and found(labels={"branch": "wider"}) == []
        assert found(parent=first) == [again] and found(before=again) == [second, first]
        (figures,) = team.guest.jobs(search=second)["jobs"][0]["figures"]
        assert (figures["backend"], figures["scores"]) == ("nx", [])
        shown = team.run("guest", "jobs", "--search", "bob large").stdout
        assert f"rerun of {first}" in shown and second not in shown


def insert(bench, rows):
    usual = {"kind": "run", "name": "w", "user": "u", "options": {}, "sides": [], "created_at": 0}
    rows = [
        {**usual, "id": id, "role": role, "parent": parent, "state": state}
        for id, role, parent, state in rows
    ]
    with bench.lab.database.write() as connection:
        connection.execute(tables.jobs.insert(), rows)


def test_pages_leave_out_no_job_and_a_large_family_shows_its_troubles(bench):
    insert(bench, [(f"own{n}", None, None, "passed") for n in range(7)])
    insert(bench, [(f"cell{n}", "cell", "9", "passed" if n else "error") for n in range(100)])
    insert(bench, [("orphan", "rerun", "gone", "passed"), ("again", "rerun", "own6", "failed")])
    insert(bench, [("twice", "rerun", "again", "passed"), ("check", "confirmation", "cell5", "failed")])
    first = bench.read(job_lists.folded, jobs.Filter(), 4)
    night, own, orphan, last = first.families
    assert (night.title, night.tally, night.left_out) == ("Night 9", "101 jobs, 1 error", 89)
    assert "cell0" in [job["id"] for job in night.members]
    assert (own.head["id"], [job["id"] for job in own.members]) == ("own6", ["twice", "again"])
    assert (orphan.head["id"], last.head["id"]) == ("orphan", "own5")
    second = bench.read(job_lists.folded, jobs.Filter(before=first.older_than), 50)
    assert [one.head["id"] for one in second.families] == [f"own{n}" for n in range(4, -1, -1)]
    assert second.older_than is None


@pytest.mark.parametrize(
    "query", ["state=", "search=+%25", "before=nothing", "parent=x&label=a%3Db&within_s=5"]
)
def test_an_odd_query_is_answered(team, query):
    with httpx.Client(auth=("", team.tokens["guest"]), trust_env=False) as client:
        assert client.get(f"{team.url}/jobs?{query}").status_code == 200
