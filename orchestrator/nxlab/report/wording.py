"""Puts results into words that are the same in the terminal, in reports and on pages."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from nxlab.documents.export import ExportedTensor, ExportReport, LayerLoss, LeftOut, OutputDifference
from nxlab.documents.jobs import Conditions, Event, Job, LayerMove, Measurement, MetricVerdict, Outlook, Run
from nxlab.documents.results import (
    IN_DECIBELS,
    Cycles,
    FrameScores,
    Latency,
    OffNx,
    OutputCheck,
    Quality,
    Score,
    Sustained,
    Warmup,
    signature,
)
from nxlab.limits import in_units
from nxlab.readings import METRICS, ListedReading, Metric, metric_of

if TYPE_CHECKING:
    from nxlab.documents.nightly import Measured
    from nxlab.documents.sweeps import SweepResult

_NAMED_TYPES = 12
_REPEATED_TYPES = 2
_SHOWN_LOSSES = 3
_CLIPPED = 0.01
_BLOCKS = "▁▂▃▄▅▆▇█"
_BLOCKS_ACROSS = 40
_AGAINST = {"target": "the targets", "float": "the float model"}
SCORE_HEADERS = ["score", ">device", ">float model", ">worst sample"]
VIRTUAL_NOTICE = "Virtual device: outputs are real, times are emulated and cycles are synthetic."
HOST_NOTICE = "Host device: outputs are real, and times are this machine's, not those of a phone or an NX."
_MOST_LEFT_OUT = 4
_CONFIRMATIONS = {
    "confirmed": "equal to MLIA's",
    "confirmed-earlier": "decoder confirmed by MLIA on an earlier capture",
    "disagreed": "MLIA's figure; nxlab's decoder disagreed",
    "unconfirmed": "not confirmed by MLIA",
}
VERDICT_HEADERS = [
    "metric",
    "verdict",
    ">median A",
    ">median B",
    ">mean change",
    "99 % interval",
    ">launches each",
]
MOVE_HEADERS = [">cycles A", ">cycles B", ">change", "layer"]
# In the order in which they stand for NX, which is part of the GPU. An NPU is another part of the chip.
SENSOR_NAMES = {"gpu": "GPU", "npu": "NPU", "skin": "skin", "battery": "battery", "cpu": "CPU"}
_CPU_CLOCK = re.compile(r"cpu\d+_median_khz")
_LEAST_FOR_SLOWING = 3  # windows: an opening one, and two slow ones


# Any figure


def ms(value: float) -> str:
    return f"{value:,.0f} ms" if value >= 1000 else f"{value:#.4g} ms"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("ch") else "s")


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s".removesuffix(" 0 s") if minutes else f"{round(seconds, 1):g} s"


def _roughly(seconds: float) -> str:
    for unit, name in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= 2 * unit:
            return count(round(seconds / unit), name)
    return count(max(1, round(seconds)), "second")


def change(ratio: float | None) -> str:
    return "?" if ratio is None else f"{100 * (ratio - 1):+.1f} %"


def cost_of(reading: ListedReading) -> Metric:
    """The reading's own unit counts, as a newer lab may have a metric that this client has no row for."""
    return replace(metric_of(reading["metric"]), unit=reading["unit"])


def costs_among(results: Iterable[SweepResult | Measured]) -> list[Metric]:
    """Lists the metrics, other than scores, that any of the results has."""
    found = {one["metric"]: one for result in results for one in result["readings"] if "against" not in one}
    order = {name: at for at, name in enumerate(METRICS)}
    return [cost_of(found[name]) for name in sorted(found, key=lambda name: order.get(name, len(order)))]


# A run


def run_name(run: Run) -> str:
    device = run["device"]
    if device is None:
        return run["target"]
    traits = [device["model"] or "unknown model", *(["virtual"] if device["virtual"] else [])]
    return f"{device['id']} ({', '.join(traits)})"


def notices(runs: list[Run]) -> list[str]:
    return notices_for({run["device"]["kind"] for run in runs if run["device"] and run["latency_ms"]})


def notices_for(kinds: Collection[str]) -> list[str]:
    return [notice for kind, notice in (("virtual", VIRTUAL_NOTICE), ("host", HOST_NOTICE)) if kind in kinds]


def event_line(event: Event) -> str:
    return f"[{event['device']}] {event['text']}" if event["device"] else event["text"]


def notes(result: Measurement) -> list[str]:
    """A report has a line of its own for the operators off NX."""
    repeated = off_nx_note(result["off_nx"] or ())
    return [
        one
        for one in (*result["notes"], *(result["cycles"]["notes"] if result["cycles"] else ()))
        if one != repeated
    ]


def latency(value: Latency) -> str:
    spread = value["spread_percent"]
    over = count(len(value["samples"]), "launch")
    variation = f"{over}, so no spread" if spread is None else f"± {spread:.1f} % over {over}"
    drift = "" if (percent := value["drift_percent"]) is None else f"; drift {percent:+.1f} %"
    return f"{ms(value['median'])} {value['source']} ({variation}; p95 {ms(value['p95'])}{drift})"


def left_out(operators: Sequence[LeftOut]) -> str:
    named = list(
        dict.fromkeys(" at ".join(filter(None, (one["name"], one["location"]))) for one in operators)
    )
    return "; ".join(named[:_MOST_LEFT_OUT]) + f"; and {len(named) - _MOST_LEFT_OUT} more" * bool(
        named[_MOST_LEFT_OUT:]
    )


def confirmation(value: Cycles) -> str:
    return _CONFIRMATIONS[value["confirmation"]]


def cycles(value: Cycles) -> str:
    return f"{value['total']:,.0f} {value['source']} (mode {value['mode']}, {confirmation(value)})"


def output_state(result: Measurement) -> str:
    passed, checks = result["outputs"]["passed"], result["outputs"]["checks"]
    if passed is None:
        return "partly unchecked" if any(check["passed"] for check in checks) else "unchecked"
    if passed and "against" in result["outputs"]:
        return f"matches {result['outputs']['against']}"
    return "correct" if passed else "WRONG"


def output_check(check: OutputCheck) -> str:
    return f"{check['name']}: {check['message']}"


def session_memory(result: Measurement) -> str | None:
    size = result["session_memory_bytes"]
    return None if size is None else f"session memory {in_units(size)}"


def start_up(result: Measurement) -> str | None:
    compiling = None if result["compile_ms"] is None else f"compile {ms(result['compile_ms'])}"
    load = f"load {ms(result['load_ms'])}" if "load_ms" in result else None
    peak = f"peak memory {in_units(result['peak_memory_bytes'])}" if "peak_memory_bytes" in result else None
    return ", ".join(part for part in (load, compiling, session_memory(result), peak) if part) or None


def conditions(values: Conditions) -> str:
    def spelt(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return f"{value:g}" if isinstance(value, float) else str(value)

    known = [f"{key}={spelt(value)}" for key, value in values.items() if value is not None]
    unknown = [key for key, value in values.items() if value is None]
    return ", ".join(known) + (f"; unknown: {', '.join(unknown)}" if unknown else "")


def main_conditions(values: Conditions) -> str:
    """Names the few conditions that a reader checks first. The JSON has them all."""

    def switch(key: str, yes: str, no: str, unknown: str) -> str:
        return unknown if values.get(key) is None else yes if values[key] else no

    if "thermal_status_after" not in values:
        return conditions(values)
    status, battery = values["thermal_status_after"], values.get("battery_percent")
    threads = values.get("threads")  # Only a runner that works on the CPU gives them.
    sensors = ("CPU", "skin", "battery") if threads else ("GPU", "skin", "NPU", "CPU", "battery")
    cpus_mhz = [
        khz // 1000 for key, khz in values.items() if _CPU_CLOCK.fullmatch(key) and isinstance(khz, int)
    ]
    hottest = [(part, values.get(f"{part.lower()}_after_c")) for part in sensors]
    cooling, gpu_khz = values.get("cooling_after"), None if threads else values.get("gpu_khz")
    parts = [
        *([f"{count(threads, 'thread')} on cores {values.get('cores')}"] if isinstance(threads, int) else []),
        *([f"CPU clocks {'/'.join(map(str, cpus_mhz))} MHz"] if threads and cpus_mhz else []),
        f"thermal status {'unknown' if status is None else status}",
        *[f"{part} {value:g} °C" for part, value in hottest if isinstance(value, int | float)][:2],
        *([f"cooling devices at work: {cooling}"] if cooling else []),
        *([f"GPU clock up to {gpu_khz // 1000} MHz"] if isinstance(gpu_khz, int) else []),
        *[
            f"{key.removesuffix('_khz').replace('gpu_', 'GPU ').replace('_limit', ' limit')} {khz // 1000} MHz"
            for key, khz in values.items()
            if key.endswith("_limit_khz") and not key.startswith("cpu") and isinstance(khz, int)
        ],
        *(["battery saver ON"] if values.get("battery_saver") else []),
        switch("screen_on", "screen on", "screen OFF", "screen unknown"),
        switch(
            "fixed_performance",
            "fixed performance requested",
            "NO fixed performance",
            "fixed performance unknown",
        ),
        *([f"cpuset {values['cpuset']}"] if values.get("cpuset") else []),
        *([f"battery {battery} %" + switch("charging", " charging", "", "")] if battery is not None else []),
    ]
    return ", ".join(parts)


# Warm-up and sustained runs


def warmup(value: Warmup) -> str:
    why = {True: "until times settled", False: "the most allowed; times had NOT settled", None: "as given"}
    return f"{value['iterations']:,} iteration{'s' * (value['iterations'] != 1)}, {why[value['settled']]}"


def budgeted_ms(latency: Latency, sustained: Sustained | None) -> float:
    """Gives the time that --max-latency bounds. Each sample of sustained runs is one run's worst window."""
    return latency["max"] if sustained else latency["median"]


def slowing(value: Sustained) -> str:
    after_s = value["slowed_after_s"]
    if len(value["series"]) < _LEAST_FOR_SLOWING:
        return "too few windows to tell if it slowed"
    return "no lasting slowdown" if after_s is None else f"slowed after {duration(after_s)}"


def length(value: Sustained) -> str:
    stopped = ", stopped at the safe temperature" if value["ended"] == "unsafe" else ""
    return f"{duration(value['series'][-1]['at_s'])}{stopped}"


def temperatures(value: Sustained) -> str | None:
    known = [window["temperature_c"] for window in value["series"] if window["temperature_c"] is not None]
    if not known or not value["sensor"]:
        return None
    return f"{SENSOR_NAMES[value['sensor']]} {known[0]:.1f} °C at first, {max(known):.1f} °C at most"


def sustained(value: Sustained) -> str:
    parts = [
        f"{length(value)}: stability {100 * value['stability']:.1f} %",
        slowing(value),
        temperatures(value),
        f"busy {100 * value['busy']:.0f} % of the time",
    ]
    return "; ".join(filter(None, parts))


def sparkline(values: list[float], width: int = 60) -> str:
    """The scale starts at zero, so that noise does not look like throttling. A column shows its highest value."""
    step = -(-len(values) // width)
    columns = [max(values[at : at + step]) for at in range(0, len(values), step)]
    return "".join("▁▂▃▄▅▆▇█"[max(0, round(8 * value / max(columns)) - 1)] for value in columns)


def windows(value: Sustained) -> str:
    latencies_ms = [window["latency_ms"] for window in value["series"]]
    return f"{sparkline(latencies_ms)} from {min(latencies_ms):.4g} ms; the latency is the worst window's"


# Operators that ran off NX


def operator_types(operators: Sequence[OffNx]) -> str:
    """Lists operators by type, with the first place of each."""
    counts = Counter(operator["type"] for operator in operators)
    places = {one["type"]: one["location"] for one in reversed(operators) if one["location"]}
    names = [
        f"{kind}{f' × {count}' if count > 1 else ''}"
        + (f" ({'first ' if count > 1 else ''}at {places[kind]})" if kind in places else "")
        for kind, count in counts.items()
    ]
    return ", ".join(names[:_NAMED_TYPES]) + (
        f" and {len(names) - _NAMED_TYPES} more types" if names[_NAMED_TYPES:] else ""
    )


def off_nx(operators: list[OffNx]) -> str:
    """Many float operators are only counted, since the workload's note names them."""
    floats, others = ([one for one in operators if one["float"] is wanted] for wanted in (True, False))
    if len({one["type"] for one in floats}) <= _REPEATED_TYPES:
        floats, others = [], operators
    named = [count(len(floats), "float operator") if floats else "", operator_types(others)]
    return f"{', '.join(filter(None, named))}; in the latency, and not in the cycles"


def off_nx_note(operators: Sequence[OffNx]) -> str:
    return f"Off NX, and so not in the cycles: {operator_types(operators)}."


def no_nx_work(operators: Sequence[OffNx] | None) -> str:
    why = "all of its operators are float" if operators else "it only passes its input on"
    return f"No NX cycles: the graph has no work for NX, as {why}."


def why_unlike(a: Sequence[OffNx] | None, b: Sequence[OffNx] | None) -> str | None:
    """Says why two sides' cycles give no verdict: work that leaves NX would count as an improvement."""
    if signature(a) == signature(b):
        return None
    in_a, in_b = Counter(signature(a)), Counter(signature(b))
    of_a, of_b = (
        "unknown"
        if side is None
        else operator_types([one for one in side if in_a[one["type"]] != in_b[one["type"]]])
        or ("no others" if side else "none")
        for side in (a, b)
    )
    return f"Cycles give no verdict, as other operators ran off NX in A ({of_a}) than in B ({of_b})."


# Scores


def score_number(name: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "-"
    return f"{value:{sign}.2f} dB" if name in IN_DECIBELS else f"{value:{sign}.4f}"


def score_title(score: Score | FrameScores, quality: Quality) -> str:
    several = any(one["output"] for one in quality["scores"])
    output = f" of output {score['output']}" if several else ""
    return f"{score['name']}{output} against {_AGAINST[score['against']]}"


def score_line(score: Score, quality: Quality) -> str:
    own = "" if score["float"] is None else f" (float model: {score_number(score['name'], score['float'])})"
    return f"{score_title(score, quality)}: {score_number(score['name'], score['value'])}{own}"


def score_rows(quality: Quality) -> list[list[str]]:
    """Gives each score's cells under SCORE_HEADERS."""
    return [
        [
            score_title(one, quality),
            score_number(one["name"], one["value"]),
            score_number(one["name"], one["float"]),
            str(one["worst_sample"]),
        ]
        for one in quality["scores"]
    ]


def extent(quality: Quality, frames: list[FrameScores] | None) -> str:
    return f"{quality['samples']} {'frame' if frames else 'sample'}{'s' * (quality['samples'] != 1)}"


def main_courses(frames: list[FrameScores] | None) -> list[FrameScores]:
    """Picks, for each output and reference, the one score that best shows error building up."""
    chosen: dict[tuple[int, str], FrameScores] = {}
    for one in sorted(frames or (), key=lambda one: (one["output"], one["name"] != "psnr")):
        chosen.setdefault((one["output"], one["against"]), one)
    return list(chosen.values())


def along(frames: FrameScores) -> str:
    """Draws a score's course over a sequence as a line of blocks. Higher is larger."""
    values, name = [value for value in frames["values"] if value is not None], frames["name"]
    shown = values[:: -(-len(values) // _BLOCKS_ACROSS)]
    low, high = min(values), max(values)
    blocks = "".join(
        _BLOCKS[round((len(_BLOCKS) - 1) * (value - low) / (high - low or 1))] for value in shown
    )
    return f"{score_number(name, values[0])} {blocks} {score_number(name, values[-1])}"


def quality_facts(
    quality: Quality | None, frames: list[FrameScores] | None = None
) -> Iterator[tuple[str, str]]:
    """Yields labelled lines. Only the first of a group has its label."""
    if quality:
        yield "quality", f"on {extent(quality, frames)}"
        yield from (("", score_line(score, quality)) for score in quality["scores"])
        for n, one in enumerate(main_courses(frames)):
            yield "" if n else "by frame", f"{along(one)}  {score_title(one, quality)}"


# Comparisons


def metric_name(result: MetricVerdict) -> str:
    if result["metric"] == "outputs":
        return "outputs"
    if "against" in result:
        return _score_name(result)
    metric = metric_of(result["metric"])
    is_emulated = result["virtual"] and not result.get("real_times")
    return f"{metric.name} ({metric.on_virtual})" if is_emulated else metric.name


def _score_name(result: MetricVerdict) -> str:
    output = f" of output {result['output']}" if result["output"] else ""
    return f"{result['metric']}{output} against {result['against']}"


def metric_value(result: MetricVerdict, value: float | None) -> str:
    return metric_of(result["metric"]).shown(value)


def interval(result: MetricVerdict) -> str:
    low, high = result["interval"]
    if metric_of(result["metric"]).repeats:
        return "exact"
    return "too few launches" if low is None or high is None else f"{change(low)} to {change(high)}"


def verdict_row(result: MetricVerdict) -> list[str]:
    """Gives a metric's cells under VERDICT_HEADERS."""
    if "against" in result:
        return _score_verdict_row(result)
    if result["metric"] == "outputs":
        how = "changed" if result["changed"] else "none" if result["largest_difference"] == 0 else "rounding"
        return ["outputs", result["verdict"], "-", "-", how, "-", count(result["launches"], "sample")]
    a, b = metric_value(result, result["a"]), metric_value(result, result["b"])
    return [
        metric_name(result),
        result["verdict"],
        a,
        b,
        change(result["ratio"]),
        interval(result),
        str(result["launches"]),
    ]


def _score_verdict_row(result: MetricVerdict) -> list[str]:
    """Gives a score's cells in a comparison, under VERDICT_HEADERS."""
    name, (low, high) = result["metric"], result["difference_interval"]
    return [
        _score_name(result),
        result["verdict"],
        score_number(name, result["a"]),
        score_number(name, result["b"]),
        score_number(name, result["difference"], "+"),
        "-"
        if low is None or high is None
        else f"{score_number(name, low, '+')} to {score_number(name, high, '+')}",
        f"{result['launches']} sample{'s' * (result['launches'] != 1)}",
    ]


def least_effects(results: list[MetricVerdict]) -> str:
    said = [
        f"{one['metric']} {one['least_effect']:g}{' dB' * (one['metric'] in IN_DECIBELS)}"
        for one in results
        if "against" in one
    ]
    return (
        f"Scores are means over the samples. Least effects: {', '.join(dict.fromkeys(said))}." if said else ""
    )


def fall(result: MetricVerdict) -> str:
    name = result["metric"]
    return (
        f"{_score_name(result)} from {score_number(name, result['a'])} to {score_number(name, result['b'])}"
    )


def undecided(low: float, high: float, outlook: Outlook | None) -> str:
    """Says what the interval for B over A rules out, and what an answer would take."""
    slower = f"at most {100 * (high - 1):.1f} % slower" if high > 1 else "not slower"
    faster = f"at most {100 * (1 - low):.1f} % faster" if low < 1 else "not faster"
    known = f"B is {slower}, and {faster}"
    if outlook is None:
        return f"{known}; the change is too near the least effect to foretell an answer"
    wait = f", {_roughly(outlook['more_s'])} more" if outlook["more_s"] else ""
    return f"{known}; an answer would take about {outlook['launches']:,} launches a side{wait}"


def move_row(move: LayerMove) -> list[str]:
    """Gives a layer's cells under MOVE_HEADERS."""
    a, b = ("-" if value is None else f"{value:,.0f}" for value in (move["cycles_a"], move["cycles_b"]))
    return [a, b, f"{move['change']:+,.0f}", move["name"]]


# Exports


def warnings(job: Job) -> list[str]:
    reports = [subject["export"] for subject in job["subjects"] if subject["export"]]
    return list(dict.fromkeys(warning["message"] for report in reports for warning in report["warnings"]))


def export_facts(report: ExportReport) -> Iterator[tuple[str, str]]:
    for graph in report.get("graphs", ()):
        own = graph["report"] | {"against_float": None}  # that is for the model's example, not the scenario's
        losses = [loss | {"widen": []} for loss in own["lost_in"] or ()]  # the scenario has its own advice
        facts = list(export_facts(own | {"inputs": [], "outputs": [], "lost_in": losses}))
        for role, ends in (("input", own["inputs"]), ("output", own["outputs"])):
            for one in ends:
                bound = one | {"file": graph["slots"][f"{role.upper()}_{one['position']}"]}
                facts.append((f"{role} {one['position']}", tensor(bound, backend="")))
        yield from ((f"{graph['uid']} {name}", said) for name, said in facts)
    if "graphs" in report:
        if report["against_float"] and report["example_judges"]:
            yield "against float", differences(report["against_float"])
        if option := option_to_try(report):
            yield "to lose less", option
        return
    samples = report["calibration_samples"]
    calibrated = f", calibrated on {count(samples, 'sample')}" if samples else ""
    backend = report.get("backend", "nx")
    made = report["precision"] + f" for {backend}" * (backend != "nx")
    yield "exported", f"{made} by {report['toolchain']['name']}{calibrated}"
    yield from ((f"input {one['position']}", tensor(one, backend)) for one in report["inputs"])
    yield from ((f"output {one['position']}", tensor(one, backend)) for one in report["outputs"])
    if report["against_float"] and report["example_judges"]:
        yield "against float", differences(report["against_float"])
    yield from mixed_facts(report)
    yield from loss_facts(report)
    if validation := report["validation"]:
        outcome = "passed" if validation["passed"] else "FAILED"
        yield "validation", f"{outcome} on ExecuTorch's runtime; {differences(validation['outputs'])}"


def tensor(value: ExportedTensor, backend: str = "nx") -> str:
    parts = [f"{value['dtype']} {value['shape']}", value["layout"]]
    parts += [f"VGF position {value['vgf_position']}"] * (backend == "nx")
    if value["scale"] is not None:
        parts += [f"scale {value['scale']:.6g}", f"zero point {value['zero_point']}"]
    return f"{value['name']} = {value['file']}: " + ", ".join(part for part in parts if part)


def differences(values: list[OutputDifference]) -> str:
    def number(value: float | None, form: str) -> str:
        return "undefined" if value is None else format(value, form)

    return "; ".join(
        f"{one['uid']}: cosine {number(one['cosine'], '.5f')}, max error {number(one['max_error'], '.3g')}"
        for one in values
    )


def loss_facts(report: ExportReport) -> Iterator[tuple[str, str]]:
    if source := report["calibrated_on"]:
        yield "calibration", source
    if losses := report["lost_in"]:
        yield "error from", "; ".join(map(_loss, losses[:_SHOWN_LOSSES]))
    if option := option_to_try(report):
        yield "to lose less", option


def option_to_try(report: ExportReport | None) -> str | None:
    """Names the option that gives 16 bits to the values that lose the most."""
    if report and "graphs" in report:  # --precision mixed does not search a scenario
        worst = (
            (one["uid"], loss) for one in report["graphs"] for loss in (one["report"]["lost_in"] or [])[:1]
        )
        named = [f"{uid}.{layer}=int16" for uid, loss in worst for layer in loss.get("widen", ())]
        words = [word for one in named for word in ("--layer-precision", one)]
        return "--precision int16" if len(named) > _SHOWN_LOSSES else shlex.join(words) or None
    losses = report["lost_in"] if report else None
    if not (report and losses and (layers := losses[0].get("widen"))):
        return None
    words = [word for layer in layers for word in ("--layer-precision", f"{layer}=int16")]
    search = "--precision mixed with a --require-score"
    return search if len(layers) > _SHOWN_LOSSES else f"{shlex.join(words)}, or {search}"


def mixed_facts(report: ExportReport) -> Iterator[tuple[str, str]]:
    if not (choice := report.get("mixed")):
        for precision in sorted(set((layers := report.get("layer_precision", {})).values())):
            yield f"in {precision}", ", ".join(layer for layer in layers if layers[layer] == precision)
        return
    widened = sum(len(step["layers"]) for step in choice["steps"])
    moves = ", ".join(
        f"{one['name']} from {one['int8']:.5g} to {one['mixed']:.5g}" for one in choice["scores"]
    )
    samples = count(choice["samples"], "held-out sample")
    yield "mixed", f"{widened} of {choice['of_layers']} layers widened: {moves}, in PyTorch on {samples}"
    for step in choice["steps"]:
        gains = zip(choice["scores"], step["gains"], strict=True)
        gained = ", ".join(f"{score['name']} {gain:+.3g}" for score, gain in gains)
        cost = f"{step['multiplies'] * 100:.3g} % of the multiplications, {step['extra_bytes']:,} more bytes written"
        yield "in int16", f"{', '.join(step['layers'])}: {gained}, for {cost}"
    yield "to pin it", shlex.join(choice["pin"])


def _loss(loss: LayerLoss) -> str:
    clipped = f", {loss['clipped'] * 100:.0f} % clipped" if loss["clipped"] >= _CLIPPED else ""
    return f"{loss['layer']} {loss['share'] * 100:.0f} %{clipped}"
