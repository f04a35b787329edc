"""Results in words, the same in the terminal, in reports and on pages."""

from collections.abc import Iterator

from nxlab.documents import quality_wording
from nxlab.documents.export import ExportedTensor, ExportReport, OutputDifference
from nxlab.documents.export_wording import loss_facts
from nxlab.documents.jobs import Conditions, Event, Job, LayerMove, Measurement, MetricVerdict, Run
from nxlab.documents.results import Cycles, Latency, OutputCheck
from nxlab.limits import in_units
from nxlab.readings import METRICS

VIRTUAL_NOTICE = "Virtual device: outputs are real, times are emulated and cycles are synthetic."
HOST_NOTICE = "Host device: outputs are real, and times are those of the emulation layer, not of an NX."

_CONFIRMATIONS = {
    "confirmed": "equal to MLIA's",
    "confirmed-earlier": "decoder confirmed by MLIA on an earlier capture",
    "disagreed": "MLIA's figure; nxlab's decoder disagreed",
    "unconfirmed": "not confirmed by MLIA",
}


def ms(value: float) -> str:
    return f"{value:,.0f} ms" if value >= 1000 else f"{value:#.4g} ms"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("ch") else "s")


def run_name(run: Run) -> str:
    device = run["device"]
    if device is None:
        return run["target"]
    traits = [device["model"] or "unknown model", *(["virtual"] if device["virtual"] else [])]
    return f"{device['id']} ({', '.join(traits)})"


def notices(runs: list[Run]) -> list[str]:
    kinds = {run["device"]["kind"] for run in runs if run["device"] and run["latency_ms"]}
    return [notice for kind, notice in (("virtual", VIRTUAL_NOTICE), ("host", HOST_NOTICE)) if kind in kinds]


def latency(value: Latency) -> str:
    spread = value["spread_percent"]
    over = count(len(value["samples"]), "launch")
    variation = f"{over}, so no spread" if spread is None else f"± {spread:.1f} % over {over}"
    drift = "" if (percent := value["drift_percent"]) is None else f"; drift {percent:+.1f} %"
    return f"{ms(value['median'])} {value['source']} ({variation}; p95 {ms(value['p95'])}{drift})"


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
    return ", ".join(part for part in (compiling, session_memory(result)) if part) or None


def conditions(values: Conditions) -> str:
    def spelt(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return f"{value:g}" if isinstance(value, float) else str(value)

    known = [f"{key}={spelt(value)}" for key, value in values.items() if value is not None]
    unknown = [key for key, value in values.items() if value is None]
    return ", ".join(known) + (f"; unknown: {', '.join(unknown)}" if unknown else "")


def main_conditions(values: Conditions) -> str:
    """The few that a reader checks first; the JSON has them all."""

    def switch(key: str, yes: str, no: str, unknown: str) -> str:
        return unknown if values.get(key) is None else yes if values[key] else no

    if "thermal_status_after" not in values:
        return conditions(values)
    status, battery = values["thermal_status_after"], values.get("battery_percent")
    sensors = ("GPU", "skin", "NPU", "CPU", "battery")
    hottest = [(part, values.get(f"{part.lower()}_after_c")) for part in sensors]
    cooling, gpu_khz = values.get("cooling_after"), values.get("gpu_khz")
    parts = [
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


def change(ratio: float | None) -> str:
    return "?" if ratio is None else f"{100 * (ratio - 1):+.1f} %"


def interval(result: MetricVerdict) -> str:
    low, high = result["interval"]
    return "too few launches" if low is None or high is None else f"{change(low)} to {change(high)}"


def metric_name(result: MetricVerdict) -> str:
    if result["metric"] == "outputs":
        return "outputs"
    if result["metric"] not in METRICS or "against" in result:
        return quality_wording.metric_name(result)
    metric = METRICS[result["metric"]]
    return f"{metric.name} ({metric.on_virtual})" if result["virtual"] else metric.name


def metric_value(result: MetricVerdict, value: float | None) -> str:
    if result["metric"] not in METRICS or "against" in result:
        return quality_wording.number(result["metric"], value)
    return "-" if value is None else ms(value) if METRICS[result["metric"]].unit == "ms" else f"{value:,.0f}"


def verdict_row(result: MetricVerdict) -> list[str]:
    """Under VERDICT_HEADERS."""
    if "against" in result:
        return quality_wording.verdict_row(result)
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


def move_row(move: LayerMove) -> list[str]:
    """Under MOVE_HEADERS."""
    a, b = ("-" if value is None else f"{value:,.0f}" for value in (move["cycles_a"], move["cycles_b"]))
    return [a, b, f"{move['change']:+,.0f}", move["name"]]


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


def tensor(value: ExportedTensor) -> str:
    parts = [f"{value['dtype']} {value['shape']}", value["layout"], f"VGF position {value['vgf_position']}"]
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


def warnings(job: Job) -> list[str]:
    reports = [subject["export"] for subject in job["subjects"] if subject["export"]]
    return list(dict.fromkeys(warning["message"] for report in reports for warning in report["warnings"]))


def export_facts(report: ExportReport) -> Iterator[tuple[str, str]]:
    samples = report["calibration_samples"]
    calibrated = f", calibrated on {count(samples, 'sample')}" if samples else ""
    yield "exported", f"{report['precision']} by {report['toolchain']['name']}{calibrated}"
    yield from ((f"input {one['position']}", tensor(one)) for one in report["inputs"])
    yield from ((f"output {one['position']}", tensor(one)) for one in report["outputs"])
    if report["against_float"] and report["example_judges"]:
        yield "against float", differences(report["against_float"])
    yield from loss_facts(report)
    if validation := report["validation"]:
        outcome = "passed" if validation["passed"] else "FAILED"
        yield "validation", f"{outcome} on ExecuTorch's runtime; {differences(validation['outputs'])}"


def notes(result: Measurement) -> list[str]:
    return [*result["notes"], *(result["cycles"]["notes"] if result["cycles"] else ())]


def event_line(event: Event) -> str:
    return f"[{event['device']}] {event['text']}" if event["device"] else event["text"]
