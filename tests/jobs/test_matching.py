from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from nxlab.jobs.queue.matching import Lane, Waiting, assign, decayed, eligible

AGEING_S = 300
DEVICES = [f"d{n}" for n in range(6)]


def lane(user, runs, devices=("d0",), priority=0, served_at=0.0):
    return Lane(f"{user}{priority}", user, priority, served_at, [Waiting(run, devices) for run in runs])


def winners(lanes, held=None, used=None, now=0.0):
    return {one.run_id: one.device_id for one in assign(lanes, held or {}, used or {}, now, AGEING_S)}


def test_priority_beats_age_of_submission():
    assert winners([lane("a", [1]), lane("b", [2], priority=1)]) == {2: "d0"}


def test_users_share_the_free_devices_evenly():
    won = winners([lane("a", range(1, 7), DEVICES), lane("b", range(11, 17), DEVICES)])
    assert sorted(won) == [1, 2, 3, 11, 12, 13]


def test_the_user_who_holds_or_used_less_goes_first():
    both = [lane("a", [1]), lane("b", [2])]
    assert winners(both) == {1: "d0"}
    assert winners(both, held={"a": 1}) == {2: "d0"}
    assert winners(both, used={"a": 60.0}) == {2: "d0"}


def test_a_choosy_run_keeps_its_only_device():
    assert winners([lane("a", [1], ["d0", "d1"]), lane("b", [2], ["d0"])]) == {1: "d1", 2: "d0"}


def test_a_nightly_backlog_neither_starves_nor_is_starved():
    """One device, one-minute runs, and both queues never empty."""
    served_at, used, turns = {"night": 0.0, "person": 0.0}, Counter(), []
    for now in range(0, 7200, 60):
        lanes = [
            lane("night", [1], priority=-1, served_at=served_at["night"]),
            lane("person", [2], served_at=served_at["person"]),
        ]
        user = "night" if 1 in winners(lanes, used=used, now=now) else "person"
        used = Counter({name: decayed(seconds, 60) for name, seconds in used.items()})
        used[user] += 60
        served_at[user] = now
        turns.append(user[0])
    assert "nn" not in "".join(turns)
    assert "p" * 6 not in "".join(turns)


def test_a_retry_goes_back_only_when_nothing_else_works():
    assert eligible(["d0", "d1"], ["d0", "d1"], ["d0"]) == ["d1"]
    assert eligible(["d0"], ["d0", "d1"], ["d0"]) == []
    assert eligible(["d0"], ["d0"], ["d0"]) == ["d0"]


@st.composite
def queues(draw):
    lanes, run = [], 0
    for n in range(draw(st.integers(0, 6))):
        heads = []
        for _ in range(draw(st.integers(0, 4))):
            run += 1
            heads.append(Waiting(run, draw(st.lists(st.sampled_from(DEVICES), unique=True))))
        lanes.append(Lane(str(n), draw(st.sampled_from("abc")), draw(st.integers(-2, 2)), 0.0, heads))
    return lanes


@given(queues())
def test_no_device_is_shared_wasted_or_given_past_a_higher_priority(lanes):
    assignments = assign(lanes, {}, {}, 0.0, AGEING_S)
    won = {one.run_id: one.device_id for one in assignments}
    assert len(won) == len(set(won.values())) == len(assignments)
    priority_on = {won[run.run_id]: one.priority for one in lanes for run in one.runs if run.run_id in won}
    for one in lanes:
        for run in one.runs:
            if run.run_id in won:
                assert won[run.run_id] in run.devices
            else:
                assert all(priority_on.get(device, -99) >= one.priority for device in run.devices)
