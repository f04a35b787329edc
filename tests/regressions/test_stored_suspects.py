"""What 0.1.0 left undecided is carried on."""

import tarfile

import sqlalchemy as sa

from fixtures.stored_history import HISTORIES
from nxlab.coordinator import nightly
from nxlab.regressions import views
from nxlab.store import regressions
from support.bench import Bench
from support.scripted import SHARPEN


def test_an_unconfirmed_regression_is_watched_to_its_end(tmp_path):
    with tarfile.open(HISTORIES / "0.1.0.tar.gz") as archive:
        archive.extractall(tmp_path / "lab", filter="data")
    with Bench(tmp_path / "lab") as bench:
        (stored,) = [one for one in bench.regressions() if one["state"] == "unconfirmed"]
        bench.plug("c", model="Other", slowness=1.2)
        bench.plug("d", model="Other")
        bench.drain()
        # The same suite, but for its captures, which played phones do not give.
        same = {
            "subject": bench.subject(10, SHARPEN),
            "devices": ["model=Other"],
            "options": [{"capture": False}],
        }
        bench.add_suite(name="waiting", each="device", workload=same)
        for _ in range(4):
            bench.night("waiting")
        found = bench.read(views.regression, stored["id"])
        assert (found["state"], found["causes"], found["device"]) == ("confirmed", ["phone"], "c")
        assert (found["first_bad_point"], bench.regressions()[-1]["id"]) == (
            stored["first_bad_point"],
            stored["id"],
        )


def test_a_confirmation_in_flight_is_finished(bench):
    for _ in range(3):
        bench.publish(10)
    bench.submit(12, name="net", publish="main", device="id=a")
    bench.play()
    nightly.judge_points(bench.lab.confirmations, bench.lab.stopping)
    (confirmation,) = bench.read(regressions.all_confirmations)
    assert confirmation.reruns
    released = ("kind", "direction", "ratio", "last_good", "first_bad", "point")
    suspects = {"latency": {key: getattr(confirmation.suspects["latency"], key) for key in released}}
    with bench.lab.database.write() as connection:
        connection.execute(
            sa.table("inquiries", sa.column("suspects", sa.JSON)).update().values(suspects=suspects)
        )
    bench.drain()
    assert [(one["state"], one["causes"]) for one in bench.regressions()] == [("confirmed", ["model"])]
