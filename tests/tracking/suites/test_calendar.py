from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from nxlab.errors import InputError
from nxlab.store.tables import nights
from nxlab.tracking.suites import calendar, views
from nxlab.tracking.suites.calendar import Schedule

HOUR, DAY = 3600, 86400
BERLIN = ZoneInfo("Europe/Berlin")
one_database = pytest.mark.parametrize("bench", ["sqlite"], indirect=True)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).timestamp()


def scheduled(bench, cron, now):
    bench.add_suite(cron=cron, zone="Europe/Berlin")
    with bench.lab.database.write() as connection:
        calendar.plan(connection, views.named(connection, "s"), now)
        calendar.expect_results(connection, views.named(connection, "s"), now)


def live(bench, start, seconds, *, ending=True):
    """Lets time pass, and gives the start of every night so far."""
    with bench.lab.database.write() as connection:
        for now in range(int(start), int(start + seconds), 900):
            calendar.tick(connection, now)
            if ending:
                connection.execute(nights.update().values(finished_at=now))
        started = connection.scalars(sa.select(nights.c.started_at).order_by(nights.c.id))
        return [datetime.fromtimestamp(moment, BERLIN).strftime("%m-%d %H:%M%z") for moment in started]


@one_database
@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2025-03-29", ["03-29 02:30+0100", "03-30 03:30+0200", "03-31 02:30+0200"]),
        ("2025-10-25", ["10-25 02:30+0200", "10-26 02:30+0200", "10-27 02:30+0100"]),
    ],
)
def test_a_time_that_daylight_saving_skips_or_repeats_runs_once(bench, start, expected):
    scheduled(bench, "30 2 * * *", at(start))
    assert live(bench, at(start), 2.5 * DAY) == expected


def test_a_long_outage_gives_one_night_and_one_stale_notice(bench):
    scheduled(bench, "0 2 * * *", at("2025-05-01"))
    assert live(bench, at("2025-05-20 01:00"), 26 * HOUR) == ["05-20 01:15+0200", "05-21 02:00+0200"]
    assert [alert.event for alert in bench.alerts()] == ["suite-stale"]


@one_database
def test_nights_wait_for_the_one_before(bench):
    scheduled(bench, "0 2 * * *", at("2025-05-01"))
    assert len(live(bench, at("2025-05-01"), 3 * DAY, ending=False)) == 1


@one_database
def test_a_date_runs_once_whatever_the_clock_does(bench):
    scheduled(bench, "*/15 * * * *", at("2025-05-01 11:50"))
    live(bench, at("2025-05-01 12:00"), 2 * HOUR)
    live(bench, at("2025-05-01 09:00"), 5 * HOUR)
    bench.remove_suite()
    scheduled(bench, "0 15 * * *", at("2025-05-01 14:00"))
    assert live(bench, at("2025-05-01 14:00"), 2 * HOUR) == ["05-01 12:00+0200"]
    live(bench, at("2031-01-01"), HOUR)
    assert live(bench, at("2025-05-02 14:00"), 2 * HOUR)[2:] == ["05-02 15:00+0200"]


@one_database
def test_a_night_that_measures_something_makes_a_stale_suite_fresh(bench):
    scheduled(bench, "0 2 * * *", at("2025-05-01"))
    assert bench.read(views.all_suites)[0]["stale"]
    bench.set_away("a")
    bench.set_away("b")
    assert (bench.night()["state"], bench.read(views.all_suites)[0]["stale"]) == ("error", True)
    bench.set_away("a", False)
    assert (bench.night()["state"], bench.read(views.all_suites)[0]["stale"]) == ("passed", False)
    assert [(alert.event, alert.key) for alert in bench.alerts()] == [
        ("suite-stale", None),
        ("night-partial", None),
    ]


@given(
    st.sampled_from(
        ["Europe/London", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Asia/Kolkata"]
    ),
    st.sampled_from(["0 0", "30 0", "30 1", "15 2", "59 23", "*/20 *"]),
    st.sampled_from(["03-05", "03-26", "04-02", "09-03", "10-01", "10-22", "10-29"]),
)
def test_every_date_gets_one_night(zone, time_of_day, start):
    schedule, dates = Schedule(f"{time_of_day} * * *", zone), []
    now = datetime.fromisoformat(f"2025-{start}").replace(tzinfo=UTC).timestamp()
    for _ in range(8):
        before, now = now, schedule.next_after(now, dates.__contains__)
        assert now > before
        dates.append(schedule.date(now))
    first = datetime.fromisoformat(dates[0])
    assert dates == [(first + timedelta(days=n)).date().isoformat() for n in range(8)]


@pytest.mark.parametrize(
    ("cron", "zone", "words"),
    [
        ("0 2 * *", "UTC", "five fields"),
        ("0 0 2 * * *", "UTC", "five fields"),
        ("0 25 * * *", "UTC", "not valid"),
        ("0 2 31 2 *", "UTC", "never comes"),
        ("@reboot", "UTC", "not valid"),
        ("0 2 * * *", "London", "Did you mean 'Europe/London'"),
        ("0 2 * * *", "../etc/zone", "IANA"),
    ],
)
def test_a_bad_schedule_is_refused(cron, zone, words):
    with pytest.raises(InputError, match=words):
        Schedule(cron, zone).check(at("2025-05-01"))
