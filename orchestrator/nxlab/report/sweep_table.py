"""Lays out a sweep's results as tables, and marks the best trade-offs."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median, multimode
from typing import cast

from nxlab.documents.jobs import Run
from nxlab.documents.results import Score, ScoreName
from nxlab.documents.sweeps import PARAM_PREFIX, Sweep, SweepResult, SweepRow, Variant
from nxlab.limits import in_units
from nxlab.readings import DEFAULT_MIN_EFFECT_PERCENT, LEAST_EFFECTS, METRICS, Metric, value_of
from nxlab.report import outcome_wording, wording

BEST = "★"
_FLOAT = "@float"
_WITH_OWN_KEYS = ("latency", "cycles", "session_memory")  # in a result, beside its readings


def spelt(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def variant_name(variant: Variant) -> str:
    return " ".join(
        spelt(value)
        if key in ("precision", "backend")
        else f"{key.removeprefix(PARAM_PREFIX)}={spelt(value)}"
        for key, value in variant.items()
    )


def results(rows: Sequence[SweepRow]) -> list[SweepResult]:
    listed = [_result(row, run) for row in rows for run in _runs(row)]
    for group in by_model(listed).values():
        _mark_best(group)
        _hold_against_cpu(group)
    return listed


def _runs(row: SweepRow) -> Sequence[Run | None]:
    return [*row["job"]["runs"]] or [None]


def by_model(listed: Sequence[SweepResult]) -> dict[str, list[SweepResult]]:
    """Groups results by their table's title. A variant that reached no device is in every table."""
    groups: dict[str, list[SweepResult]] = defaultdict(list)
    titles = list(dict.fromkeys(_title(one) for one in listed if one["device"])) or ["No device"]
    for one in listed:
        for title in [_title(one)] if one["device"] else titles:
            groups[title].append(one)
    return groups


def _title(result: SweepResult) -> str:
    return f"{result['device_model'] or result['device']}{' (virtual)' if result['virtual'] else ''}"


def judged_scores(group: Sequence[SweepResult]) -> list[str]:
    """Lists the scores against the targets, if there are any, since each variant has a float model of its own."""
    keys = list(dict.fromkeys(key for one in group for key in one["scores"]))
    return [key for key in keys if not key.endswith(_FLOAT)] or keys


def score_name(key: str) -> str:
    return key.removesuffix(_FLOAT).partition(":")[0]


def _weighed_scores(group: Sequence[SweepResult]) -> list[str]:
    """With no data set, a float variant has no score against itself, which must not rule it out."""
    passed = [one["scores"] for one in group if one["state"] == "passed"]
    return [
        key for key in judged_scores(group) if not key.endswith(_FLOAT) or all(key in own for own in passed)
    ]


def _on_other_samples(group: Sequence[SweepResult]) -> list[SweepResult]:
    """A variant that a data set calibrated is scored on the rest of it, and a float one on all of it."""
    keys = _weighed_scores(group)
    scored = [one for one in group if keys and one["state"] == "passed" and one["scores"].keys() >= set(keys)]
    usual = min(multimode(one["samples"] or 0 for one in scored), default=0)
    return [one for one in scored if one["samples"] != usual]


def _mark_best(group: Sequence[SweepResult]) -> None:
    """Only a variant that has a star can take another's, so that small steps never add up to a large loss."""
    keys, apart = _weighed_scores(group), _on_other_samples(group)
    costs = [
        (one, [_speed_cost(latency), *(_score_cost(key, one["scores"][key]) for key in keys)])
        for one in group
        if one not in apart
        and _is_whole(one)
        and (latency := one["latency_ms"])
        and one["scores"].keys() >= set(keys)
    ]
    best: list[tuple[SweepResult, list[float]]] = []
    for one, own in sorted(costs, key=lambda pair: pair[1]):
        if not any(_beats(other, own) for _, other in best):
            best = [*(pair for pair in best if not _beats(own, pair[1])), (one, own)]
    for one, _ in best:
        one["best"] = True


def _is_whole(result: SweepResult) -> bool:
    """Says whether its latency is that of the whole model, giving right outputs."""
    return result["state"] == "passed" and not result["operators_left_out"]


def _hold_against_cpu(group: Sequence[SweepResult]) -> None:
    """Gives each result its speed-up over the variant that differs only in running on the CPU."""
    timed = [(one, latency) for one in group if _is_whole(one) and (latency := one["latency_ms"])]
    for one, latency in timed:
        twins = [pair for pair in timed if pair[0]["variant"] == {**one["variant"], "backend": "cpu"}]
        if twins and one["backend"] != "cpu":
            own_phone = [theirs for other, theirs in twins if other["device"] == one["device"]]
            one["speed_up"] = median(own_phone or [theirs for _, theirs in twins]) / latency


def gains(group: Sequence[SweepResult]) -> str:
    """Says what each backend gains over the CPU on one model of phone."""
    said = [
        f"{variant_name(one['variant'])} is "
        + (f"{gain:.3g} times as fast as" if gain >= 1 else f"{1 / gain:.3g} times as slow as")
        + " on the CPU"
        for one in group
        if (gain := one["speed_up"])
    ]
    caution = " These times are emulated, and say nothing of a phone." * any(one["emulated"] for one in group)
    return f"On {_title(group[0])}, {'; '.join(dict.fromkeys(said))}.{caution}" if said else ""


def _speed_cost(latency_ms: float) -> float:
    """Costs are counted in least effects, and up is worse."""
    return math.log(latency_ms) / math.log1p(DEFAULT_MIN_EFFECT_PERCENT / 100)


def _score_cost(key: str, value: float) -> float:
    name = cast(ScoreName, score_name(key))
    return METRICS[name].scaled(value) / LEAST_EFFECTS["float" if key.endswith(_FLOAT) else "target"][name]


def _beats(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """A variant wins if it is better in something by its least effect, and worse by that in nothing."""
    gains = [round(other - own, 6) for own, other in zip(ours, theirs, strict=True)]
    return max(gains) >= 1 and min(gains) > -1


def _result(row: SweepRow, run: Run | None) -> SweepResult:
    job = row["job"]
    device, latency, cycles = (run["device"], run["latency_ms"], run["cycles"]) if run else (None, None, None)
    error = run["error"] if run else job["error"]
    scores = run["quality"]["scores"] if run and run["quality"] else []
    return {
        "variant": row["variant"],
        "job": job["id"],
        "state": run["state"] if run else job["state"],
        "error": error["message"] if error else None,
        "device": device["id"] if device else None,
        "device_model": device["model"] if device else None,
        "virtual": device["virtual"] if device else False,
        "backend": row["variant"].get("backend", job["subjects"][0]["backend"]),
        "latency_ms": latency["median"] if latency else None,
        "emulated": latency is not None and latency["source"] == "emulated",
        "operators_left_out": len(run["left_out"]) if run else 0,
        "speed_up": None,
        "spread_percent": latency["spread_percent"] if latency else None,
        "cycles": cycles["total"] if cycles else None,
        "operators_off_nx": None if run is None or run["off_nx"] is None else len(run["off_nx"]),
        "session_memory_bytes": run["session_memory_bytes"] if run else None,
        "readings": run["readings"] if run else [],
        "scores": {_key(score): score["value"] for score in scores},
        "samples": run["quality"]["samples"] if run and run["quality"] else None,
        "best": False,
    }


def _key(score: Score) -> str:
    output = f":{score['output']}" if score["output"] else ""
    return f"{score['name']}{output}{_FLOAT if score['against'] == 'float' else ''}"


def _other_costs(group: Sequence[SweepResult]) -> list[Metric]:
    return [metric for metric in wording.costs_among(group) if metric.name not in _WITH_OWN_KEYS]


def _has_gains(group: Sequence[SweepResult]) -> bool:
    return any(one["speed_up"] for one in group)


def headers(group: Sequence[SweepResult]) -> list[str]:
    scores = [f">{key}" for key in judged_scores(group)]
    others = [f">{metric.title}" for metric in _other_costs(group)]
    return [
        "",
        "variant",
        ">latency",
        ">±",
        *[">against CPU"] * _has_gains(group),
        ">NX cycles",
        ">memory",
        *others,
        *scores,
        "outcome",
        "job",
    ]


def cells(result: SweepResult, group: Sequence[SweepResult]) -> list[str]:
    """Gives a result's cells under `headers`."""
    latency, spread, memory = result["latency_ms"], result["spread_percent"], result["session_memory_bytes"]
    repeated = sum(one["job"] == result["job"] for one in group) > 1
    return [
        BEST if result["best"] else "",
        variant_name(result["variant"]) + (f" on {result['device']}" if repeated else ""),
        "-" if latency is None else wording.ms(latency) + " in part" * bool(result["operators_left_out"]),
        "" if spread is None else f"{spread:.1f} %",
        *[f"{result['speed_up']:.3g} ×" if result["speed_up"] else "-"] * _has_gains(group),
        _cycles(result),
        "-" if memory is None else in_units(memory),
        *(metric.shown(value_of(result["readings"], metric)) for metric in _other_costs(group)),
        *(wording.score_number(score_name(key), result["scores"].get(key)) for key in judged_scores(group)),
        result["state"],
        result["job"],
    ]


def _cycles(result: SweepResult) -> str:
    off_nx = result["operators_off_nx"]
    if result["cycles"] is None:
        return "off NX" if off_nx else "-"
    return f"{result['cycles']:,.0f}" + (f" + {off_nx} off NX" if off_nx else "")


def legend(group: Sequence[SweepResult]) -> str:
    shown, weighed = judged_scores(group), _weighed_scores(group)
    if not any(one["best"] for one in group):
        return ""
    if weighed:
        said = f"{BEST} No other variant is both faster and as good."
        if lacking := _lacking(group, weighed):
            said = f"{BEST} No other scored variant is both faster and as good. Not scored: {lacking}."
        if apart := dict.fromkeys(variant_name(one["variant"]) for one in _on_other_samples(group)):
            said += (
                f" Not weighed, as scored on other samples than the rest: {', '.join(apart)}."
                " With samples of its own to calibrate on, a model is scored on the whole data set."
            )
    elif lacking := _lacking(group, shown):
        said = (
            f"{BEST} The fastest. Not scored: {lacking}. With targets in --dataset, quality is weighed too."
        )
    else:
        said = f"{BEST} The fastest. With targets in --dataset, quality is weighed too."
    own = " @float is against each variant's own float model, so it shows only what quantising costs."
    return said + (own if shown and shown[0].endswith(_FLOAT) else "")


def _lacking(group: Sequence[SweepResult], keys: Sequence[str]) -> str:
    """Names the variants that passed without all of these scores."""
    found = (one for one in group if one["state"] == "passed" and not one["scores"].keys() >= set(keys))
    return ", ".join(dict.fromkeys(variant_name(one["variant"]) for one in found))


def failures(sweep: Sweep) -> Iterator[tuple[str, str]]:
    """Yields the names of the variants that share an error, and that error."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for one in sweep["results"]:
        if one["error"]:
            names[one["error"]][variant_name(one["variant"])] = None
    yield from ((", ".join(variants), error) for error, variants in names.items())


def notices(sweep: Sweep) -> list[str]:
    jobs = [row["job"] for row in sweep["rows"]]
    unjudged = ["Timing only: quality is not judged."] if any(job["timing_only"] for job in jobs) else []
    return [*wording.notices([run for job in jobs for run in job["runs"]]), *unjudged]


def warnings(sweep: Sweep) -> list[str]:
    """Gives each warning once, with its variants unless it is true of all that were prepared."""
    prepared = [row for row in sweep["rows"] if row["job"]["subjects"][0]["export"] or row["job"]["runs"]]
    names: dict[str, list[str]] = defaultdict(list)
    for row in prepared:
        for warning in outcome_wording.with_notes(row["job"]):
            names[warning].append(variant_name(row["variant"]))
    return [text if len(own) == len(prepared) else f"{', '.join(own)}: {text}" for text, own in names.items()]


def flat(sweep: Sweep) -> list[dict[str, object]]:
    """Gives rows that have a column for each varied key, figure and score."""
    scores = dict.fromkeys(key for one in sweep["results"] for key in one["scores"])
    others, apart = _other_costs(sweep["results"]), ("variant", "readings", "scores", "error")
    return [
        {
            **one["variant"],
            **{key: value for key, value in one.items() if key not in apart},
            **scores,
            **one["scores"],
            "error": one["error"],
            **{metric.column: value_of(one["readings"], metric) for metric in others},
        }
        for one in sweep["results"]
    ]
