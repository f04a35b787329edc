"""What a model's page and a pair of jobs make of figures that are out of bounds, or not alike."""

import pytest

from nxlab.quality.choice import gates_of
from nxlab.server.web import models, pages, side_by_side


@pytest.mark.parametrize(
    ("bound", "within"),
    [
        ("psnr>=30", [True, False]),
        ("psnr:0>=30", [True]),
        ("psnr@float>=50", [False]),
        ("flip<=0.1", [False]),
    ],
)
def test_a_bound_is_held_against_the_scores_that_it_names(bound, within):
    found = [
        ("psnr", 0, "target", 31),
        ("psnr", 1, "target", 29),
        ("psnr", 0, "float", 45),
        ("flip", 0, "target", 0.2),
    ]
    scores = [dict(zip(("name", "output", "against", "value"), one, strict=True)) for one in found]
    budget = models.Budget(gates=gates_of({"require_scores": [bound]}))
    assert [one.is_within for one in budget.quality({"scores": scores})] == within


def test_a_night_that_failed_shows_beside_the_last_good_figures(team):
    team.add_suite(team.ann, more="max_latency_ms = 50")
    team.night(team.ann)
    assert team.bench.read(models.detail, "net").overview.states == {"within budget": 1}
    assert "Nothing needs a person" in team.bench.read(pages.overview)
    for phone in team.bench.phones:
        team.bench.set_away(phone)
    team.night(team.ann)
    assert team.bench.read(models.detail, "net").overview.states == {"not run": 1}
    assert "nightly has no result for net" in team.bench.read(pages.overview)


def test_a_phone_and_an_emulation_get_no_change_between_them(team):
    team.bench.plug("own", kind="host")
    a, b, c = (team.finish(team.ann, device=device) for device in ("id=a", "id=a", "kind=host"))

    def change(first, second):
        (section,) = side_by_side.report(first, second, is_scored_alike=True).blocks
        return section.blocks[0].rows[0][-1]

    assert change(a, b).endswith(" %") and change(a, c) == "not alike"
    b["runs"][0]["left_out"] = [{"name": "aten.sort"}]
    assert change(a, b) == "not alike"


def test_two_sources_of_one_commit_are_one_version(team):
    bench = team.bench
    for tag, cost_ms in (("small", 10), ("large", 20)):
        bench.publish(cost_ms, publish=tag, labels={"commit": "3f9a1c2e"})
    bench.publish(10.01, publish="small", labels={"commit": "3f9a1c2e"})
    newer, older = bench.read(models.detail, "net").versions
    assert (sorted(newer.tags), len(newer.results), older.tags) == (["large", "small"], 2, [])


def test_a_part_of_a_model_can_break_its_budget_but_never_meet_it():
    budget = models.Budget(10, is_timed_in_part=True)
    under, over = (budget.latency({"latency_ms": value}) for value in (5, 20))
    assert (under.is_within, over.is_within) == (None, False) and under.value.endswith("in part")
