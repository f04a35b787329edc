"""What migrations make of the tags, suites and nights that 0.2.0 stored."""

import contextlib
from dataclasses import asdict

import pytest
import sqlalchemy as sa
from alembic import command

from nxlab.store import jobs, published, regressions, schema, series, suites
from nxlab.store.database import Database
from nxlab.tracking.suites import cells, reports


@pytest.fixture(params=["sqlite", "postgresql"])
def old(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with contextlib.closing(Database(url, tmp_path / "lab.db")) as database:
        with database.write() as connection:
            command.upgrade(schema.alembic_config(connection), "0006")
        yield database


def store(database, table, *rows):
    with database.write() as connection:
        connection.execute(sa.Table(table, sa.MetaData(), autoload_with=connection).insert(), list(rows))


def store_suite(database, *workloads):
    row = {"name": "s", "user": "ann", "added_at": 0, "planned_at": 0, "stale_told": False}
    store(database, "suites", row | {"definition": {"name": "s", "workloads": list(workloads)}})


def test_tags_become_their_owners_unless_they_were_opened_by_hand(old):
    choices = {"plain": [], "opened": ["unprotect"], "shut": ["unprotect", "protect"], "v1": ["unprotect"]}
    for tag, actions in choices.items():
        store(old, "published", {"name": "net", "tag": tag, "job_id": "1", "published_at": 0, "owner": "ann"})
        for action in actions:
            entry = {"action": f"published.{action}", "subject": f"net@{tag}"}
            store(old, "audit", entry | {"at": 0, "user": "ann", "details": {}})
    store_suite(old, {"name": "net", "subject": {"published": "net@plain"}, "baseline": "net@v1"})
    schema.upgrade(old)
    with old.read() as connection:
        assert [one.tag for one in published.everything(connection) if not one.protected] == ["opened"]


def model(entry, **more):
    return {"upload": {"name": "net", "entry": entry, "files": {}}, **more}


def test_a_stored_suite_keeps_the_old_default_wherever_that_applied(old):
    kept = [{"subject": model(entry)} for entry in ("m.py", "m.pt2", "M.ONNX", "m.tflite")]
    kept.append({"subject": model("m.py"), "options": [{"precision": "int8"}, {"repeat": 9}]})
    others = [{"subject": model(entry)} for entry in ("m.tosa", "m.pte", "m.vgf", "scenario.json")]
    others += [{"subject": {"published": "net@main"}}, {"subject": model("m.py", calibration={})}]
    others.append({"subject": model("m.py"), "options": [{"precision": "int8"}]})
    store_suite(old, *({"name": str(n), **one} for n, one in enumerate([*kept, *others])))
    with old.read() as connection:
        before = cells.of_suite(suites.find(connection, "s").definition)
    store(old, "nights", {"id": 1, "suite": "s", "key": "k", "date": "d", "started_at": 0})
    entry = {"night_id": 1, "budgets": {}}
    store(
        old, "entries", *(entry | {"cell": asdict(one), "request_id": str(n)} for n, one in enumerate(before))
    )
    schema.upgrade(old)
    with old.read() as connection:
        stored = cells.of_suite(suites.find(connection, "s").definition)
        in_flight = [one.cell for one in suites.entries_of(connection, 1)]
    for after in (stored, in_flight):
        assert [(one.key, one.subject.get("precision")) for one in after] == [
            (one.key, one.subject.get("precision")) for one in before
        ]
        defaults = [one.subject.get("default_precision") for one in after if "precision" not in one.subject]
        assert defaults == ["fp32"] * 5 + [None] * 6


def test_a_stored_night_keeps_its_state(old):
    found = {"direction": "regressed", "open": True, "watched": False, "score": None}
    states = {"still_open": "passed", "regressed": "failed", "unconfirmed": "partial"}
    night = {"suite": "s", "date": "d", "started_at": 0, "finished_at": 1}
    for number, key in enumerate(states, 1):
        report = {**reports.empty(), "measured": [{"latency_ms": 10.0, "cycles": None}], key: [found]}
        store(old, "nights", night | {"id": number, "key": key, "report": report})
    schema.upgrade(old)
    with old.read() as connection:
        assert [suites.find_night(connection, number).state for number in (1, 2, 3)] == list(states.values())


def test_a_nights_jobs_name_their_suite(old):
    job = {"kind": "run", "name": "net", "state": "queued", "options": {}, "sides": [], "created_at": 0}
    job |= {"cancel": False, "virtual": False}
    store(old, "jobs", *(job | {"id": user, "user": user} for user in ("suite:s", "nxlab:confirm", "suites")))
    schema.upgrade(old)
    with old.read() as connection:
        assert [one.suite for one in jobs.newest(connection, 3)] == [None, None, "s"]


def test_stored_results_gain_the_list_of_their_readings(old):
    score = {"output": 1, "against": "target", "dataset": "example", "value": 30.0}
    scored = {"latency_ms": 4.0, "cycles": 900.0, "scores": [{"name": "psnr", **score}]}
    bare = {"latency_ms": 5.0, "cycles": None}
    names = dict.fromkeys(("id", "name", "cell", "variant", "model", "kind"), "s")
    usual = {"shapes": {}, "options": {}, "conditions": {}, "min_effect_percent": 2}
    store(old, "series", names | usual | {"latest": scored})
    evidence = {"latency": {"last_good": scored, "first_bad": bare, "tests": []}}
    row = {"series_id": "s", "direction": "regressed", "state": "confirmed", "point_id": 1, "raised_at": 0}
    store(old, "findings", row | {"suspects": {}, "evidence": evidence, "retakes": 0})
    schema.upgrade(old)
    with old.read() as connection:
        latest, (found,) = series.get(connection, "s").latest, regressions.newest(connection)
    assert latest["readings"] == found.evidence["latency"]["last_good"]["readings"]
    assert latest["readings"] == [
        {"metric": "latency", "unit": "ms", "value": 4.0},
        {"metric": "cycles", "unit": "cycles", "value": 900.0},
        {"metric": "psnr", "unit": "dB", **score},
    ]
    assert found.evidence["latency"]["first_bad"]["readings"] == [
        {"metric": "latency", "unit": "ms", "value": 5.0}
    ]
