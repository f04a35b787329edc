"""Failures of a statement or a transaction, on both databases."""

import pytest

from nxlab.errors import LabError
from nxlab.jobs import faults
from nxlab.store import events


def test_a_wrong_statement_is_a_lab_error_and_no_outage(bench):
    with bench.lab.database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE devices DROP COLUMN busy_s")
    with pytest.raises(LabError, match="busy_s") as raised, faults.owned():
        bench.submit()
    assert (raised.value.kind, raised.value.code) == ("lab", "database-error")


def test_a_write_that_rolls_back_loses_no_line_of_any_log(bench):
    jobs, journal = [bench.submit(), bench.submit()], bench.lab.journal
    for job in jobs:
        journal.say(job, "first")
        journal.say(job, "second")
    with pytest.raises(ZeroDivisionError), bench.lab.database.write() as connection:
        journal.record(connection, jobs[0], "never happened")
        journal.say(jobs[1], "third")
        raise ZeroDivisionError
    journal.flush()
    logs = [[line.text for line in bench.read(events.after, job, 0, 10)] for job in jobs]
    assert logs == [["first", "second"], ["first", "second", "third"]]
