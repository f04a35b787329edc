"""`nxlab compare` interleaves A and B on one device, until there is an answer or the budget ends."""

import itertools
import random
import shutil
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nxlab.cycles import layer_moves
from nxlab.documents.checks import Check, Need, Question
from nxlab.documents.export import has_real_times
from nxlab.documents.jobs import Comparison, Measurement, MetricVerdict, Outlook
from nxlab.jobs.kinds import equal_inputs, launches, measurement, output_checks, run_checks, sustained
from nxlab.jobs.kinds.measurement import JudgedRun
from nxlab.jobs.kinds.session import Launched, Session
from nxlab.readings import Metric, MetricName, costs, metric_of
from nxlab.report import wording
from nxlab.stats import sequential
from nxlab.stats.sequential import Judgement
from nxlab.workloads import program
from nxlab.workloads.scenario import PROGRAM
from nxlab_agent.contract import OUTPUTS, Launch

_LAUNCHED_FOR = ("latency", "cycles")
_OF_THE_PROGRAM = ("load", "peak_memory")


@dataclass
class _Side:
    launched: list[Launched] = field(default_factory=list)
    checking: list[Launched] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    cycles: list[float] = field(default_factory=list)


class _Interleaving:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.sides = _Side(), _Side()
        self.latency = self.cycles = sequential.NO_DATA
        self.capturing = all(launches.can_capture(session, workload) for workload in session.workloads)
        self.equal_inputs: equal_inputs.Launches | None = None
        self._min_effect = session.plan["min_effect_percent"] / 100
        self._budget = session.plan["max_launches"]
        # Changing the runner costs an install.
        swapping = session.sides[0].runner != session.sides[1].runner
        self._block = min(sequential.RUNNER_BLOCK, self._budget) if swapping else 1
        self._spending = sequential.Budget(
            self._min_effect,
            self._block,
            session.plan.get("max_time_s"),
            min_pairs=session.options.get("launches", 0),
            max_pairs=self._budget,
            overtime="max_time_s" not in session.options,
        )
        self._order = random.Random(session.attempt_id)  # seeded, so that a replay asks for the same batches
        self._numbers = itertools.count(1)
        # A phone sends equal outputs once a batch, and a .pte's are bare bytes, which do not show their shape.
        self._batch_keys = [
            (side.runner, PROGRAM in one.files and program.stored(one.files[PROGRAM].path).outputs)
            for side, one in zip(session.sides, session.workloads, strict=True)
        ]

    def run(self) -> None:
        a, b = self.sides
        launches.find_warm_up(self.session)
        while planned := self._timed() + self._captures():
            for (runner, _), group in itertools.groupby(planned, key=lambda pair: self._batch_keys[pair[0]]):
                positions, batch = zip(*group, strict=True)
                for position, launched in zip(
                    positions, sustained.run(self.session, runner, batch), strict=True
                ):
                    self._take(position, launched)
            self.latency = sequential.judge(a.latencies, b.latencies, self._min_effect, self._block)
            if self.capturing:
                self.cycles = sequential.judge_cycles(a.cycles, b.cycles, self._min_effect)
            if not self.session.replaying:
                self.session.progress(self._so_far())

    def outlook(self) -> Outlook | None:
        a, b = (side.latencies for side in self.sides)
        if not (needed := sequential.launches_to_answer(a, b, self._min_effect, self._block)):
            return None
        return {"launches": needed, "more_s": self.session.spent_s * (needed / len(a) - 1) or None}

    def other_rows(self, a: Measurement, b: Measurement, *, is_placed_alike: bool) -> Iterator[MetricVerdict]:
        """Latency and cycles decide what is launched. Every other cost is read from those launches."""
        for metric in costs():
            if metric.name in _LAUNCHED_FOR or (metric.sampled_by == "capture" and not is_placed_alike):
                continue
            if (old := metric.reading(a)) and (new := metric.reading(b)):
                found = sequential.judge_metric(
                    metric, old.samples, new.samples, self._min_effect, self._block
                )
                judgement = sequential.NO_DATA if old.disputed or new.disputed else found
                yield _verdict(self.session, metric.name, judgement, [old.samples, new.samples])

    def _so_far(self) -> str:
        found = self.latency
        line = f"after {len(self.sides[0].latencies)} pairs, latency is {found.verdict}"
        if found.verdict != "inconclusive" or found.low is None or found.high is None:
            return line
        return f"{line}: {wording.undecided(found.low, found.high, self.outlook())}"

    def _timed(self) -> list[tuple[int, Launch]]:
        a, b = (side.latencies for side in self.sides)
        done = len(a)
        positions = self._positions(sequential.next_batch(a, b, self._spending, self.session.spent_s))
        planned = []
        for n, position in enumerate(positions):
            first = not done and position not in positions[:n]
            workload = self.session.workloads[position]
            planned.append(
                (position, launches.timed(self.session, workload, self._name(position), first=first))
            )
        return planned

    def _captures(self) -> list[tuple[int, Launch]]:
        if not self.capturing or self.cycles.verdict != "inconclusive":
            return []
        workloads = self.session.workloads
        return [
            (position, launches.capturing(self.session, workloads[position], self._name(position, "capture")))
            for position in self._positions(sequential.next_captures(len(self.sides[0].cycles), self._budget))
        ]

    def _positions(self, pairs: int) -> list[int]:
        return ["ab".index(side) for side in sequential.pair_order(pairs, self._order, self._block)]

    def _name(self, position: int, kind: str = "launch") -> str:
        return f"{'ab'[position]}-{kind}-{next(self._numbers)}"

    def _take(self, position: int, launched: Launched) -> None:
        side = self.sides[position]
        if not side.launched:
            self._keep_outputs(launched)
        side.launched.append(launched)
        if launched.launch.capture is None:
            side.latencies.append(measurement.timing_of(self.session, launched).sample_ms)
            return
        captured = measurement.captured_by(self.session, self.session.workloads[position], launched)
        if captured.cycles is None:
            self.capturing = False
        else:
            side.cycles.append(captured.cycles["total"])

    def _keep_outputs(self, launched: Launched) -> None:
        """Each side's saved files hold its outputs, even if they came with a launch of the other's."""
        own = launched.folder / OUTPUTS
        if launched.launch.keep_outputs and launched.outputs.is_dir() and not own.exists():
            with self.session.artifacts.scratch() as scratch:
                shutil.copytree(launched.outputs, scratch / OUTPUTS)
                (scratch / OUTPUTS).rename(own)


def launch(session: Session) -> _Interleaving:
    interleaved = _Interleaving(session)
    interleaved.run()
    for position, side in enumerate(interleaved.sides):
        side.checking = output_checks.launch_first_iteration(
            session, position, side.launched, f"{'ab'[position]}-"
        )
    interleaved.equal_inputs = equal_inputs.launch(session)
    return interleaved


def judge(session: Session) -> JudgedRun:
    interleaved = launch(session)
    a, b = (
        output_checks.revise_by_first_iteration(
            measurement.measure(session, position, side.launched),
            session.workloads[position],
            side.launched,
            side.checking,
        )
        for position, side in enumerate(interleaved.sides)
    )
    results = [
        _verdict(session, "latency", interleaved.latency, [side.latencies for side in interleaved.sides])
    ]
    if (found := interleaved.latency).verdict == "inconclusive":
        results[0]["outlook"] = outlook = interleaved.outlook()
        if found.low is not None and found.high is not None:
            b["notes"].append(f"Latency is undecided: {wording.undecided(found.low, found.high, outlook)}.")
    moves = []
    if unlike := wording.why_unlike(a["off_nx"], b["off_nx"]):
        b["notes"].append(unlike)
    elif interleaved.capturing and a["cycles"] and b["cycles"]:
        disputed = "disagreed" in (a["cycles"]["confirmation"], b["cycles"]["confirmation"])
        # The samples are nxlab's own decoding, so they decide nothing once MLIA has contradicted it.
        judgement = sequential.NO_DATA if disputed else interleaved.cycles
        results.append(_verdict(session, "cycles", judgement, [side.cycles for side in interleaved.sides]))
        moves = layer_moves.moved(
            a["cycles"]["layers"], b["cycles"]["layers"], session.plan["min_effect_percent"] / 100
        )
    results += interleaved.other_rows(a, b, is_placed_alike=not unlike)
    comparison: Comparison = {"a": a, "b": b, "results": results, "layers": moves}
    checks = [
        check
        for position, (result, side) in enumerate(zip((a, b), interleaved.sides, strict=True))
        for check in run_checks.of(session, position, result, side.launched)
    ]
    # Between two programs, these tell more of the programs than of the model, so they are shown and decide nothing.
    ignored = [*_OF_THE_PROGRAM] if len({one.runtime.title for one in session.workloads}) > 1 else []
    if not all(has_real_times(session.device["kind"], side.backend) for side in session.sides):
        ignored.append("load")  # It is the emulator's compiling, which swings with its cache.
    checks += (_cost_check(row, "nothing" if row["metric"] in ignored else "pass") for row in results)
    if unlike:
        question = Question("cycles", "B's cycles with A's", "a capture of each", "nothing")
        checks.append(question.not_made("unlike-placement", unlike))
    return JudgedRun(b, comparison, checks, interleaved.equal_inputs)


def _verdict(
    session: Session,
    metric: MetricName,
    judgement: Judgement,
    samples: Sequence[Sequence[float]],
) -> MetricVerdict:
    verdict: MetricVerdict = {
        "device_model": session.device["model"],
        "virtual": session.device["virtual"],
        "metric": metric,
        "verdict": judgement.verdict,
        "ratio": judgement.ratio,
        "interval": [judgement.low, judgement.high],
        "a": statistics.median(samples[0]),
        "b": statistics.median(samples[1]),
        "launches": len(samples[0]),
        "samples": [list(side) for side in samples],
    }
    if session.device["kind"] == "host":
        verdict["real_times"] = all(has_real_times("host", side.backend) for side in session.sides)
    return verdict


def _cost_check(result: MetricVerdict, need: Need) -> Check:
    metric, launches = metric_of(result["metric"]), wording.count(result["launches"], "launch")
    question = Question(
        metric.name, f"B's {wording.metric_name(result)} with A's", f"{launches} of each", need
    )
    change = f"{metric.name} {wording.change(result['ratio'])}"
    if metric.repeats:
        change = f"{metric.title} from {metric.shown(result['a'])} to {metric.shown(result['b'])}"
        if result["verdict"] == "same" and result["a"] != result["b"]:
            change += ", which is under its least effect"
    return check_of(result, question, change, _cure(metric, result))


def _cure(metric: Metric, result: MetricVerdict) -> str:
    if result["ratio"] is None and metric.sampled_by == "capture":
        return "MLIA and nxlab read the captures differently. Leave cycles out with --no-capture."
    if metric.name in _LAUNCHED_FOR:
        return "The budget ran out first. Raise --max-time, --max-launches or --min-effect."
    return "The launches were too few to settle it. Raise --launches or --min-effect."


def check_of(result: MetricVerdict, question: Question, change: str, cure: str, cause: str = "") -> Check:
    """Turns a comparison's row into a check. `cure` is for an inconclusive one, and `cause` for a regression."""
    where = f"{result['device_model']}{' (virtual)' if result['virtual'] else ''}"
    if result["verdict"] == "regressed":
        return question.failed("regressed", f"B regressed on {where}: {change}.{cause}")
    if result["verdict"] == "inconclusive":
        return question.not_made("undecided", f"Undecided: {wording.metric_name(result)}. {cure}")
    said = "B improved" if result["verdict"] == "improved" else "B is the same as A"
    return question.held(f"{said} on {where}: {change}.", result["verdict"])
