"""Decides what the report of a job says."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nxlab import readings
from nxlab.documents.jobs import Comparison, Job, JobSubject, Measurement, Run
from nxlab.documents.results import Advice, Cycles, Looks, Reel, signature
from nxlab.readings import metric_of
from nxlab.report import instruction_times, layer_wording, outcome_wording, wording
from nxlab.report.blocks import (
    Block,
    Case,
    Drawing,
    Fact,
    Failure,
    Figure,
    Group,
    In,
    Note,
    Report,
    Section,
    State,
    Table,
    Tile,
    Tone,
    after_the_answer,
)

_TOP_LAYERS = 5
_TOP_ADVICE = 3
_TOP_MOVES = {In.TERMINAL: 10, In.MARKDOWN: 5}
_IN_FULL = ("latency", "cycles")  # these readings have more to say than a value
# The start-up figure has these in these formats.
_IN_START_UP = {"session_memory": In.FULL, "peak_memory": In.TERMINAL, "load": In.TERMINAL}
_BRIEF = "short, as emulated times say nothing of a phone; --launches N times it in full"
_SIDES = "AB"


@dataclass(frozen=True)
class Kept:
    """A page also shows these, which the lab keeps beside the job's JSON."""

    looks: Callable[[Run, str], Looks] = lambda *_: Looks(worst=[], confusions=[])  # by run and side
    sources: Sequence[Mapping[str, list[str]]] = ({}, {})  # for each subject, its files' lines
    reels: Callable[[Run], Sequence[Reel]] = lambda _: ()


def report(job: Job, kept: Kept | None = None) -> Report:
    outcome, is_own_error = outcome_wording.of_job(job), outcome_wording.is_own_error(job)
    blocks = [*_subjects(job), *_runs(job, kept or Kept()), *_workloads(job)]
    if is_own_error or not job["runs"]:
        case = Case("publishing" if job["runs"] else "export", job["state"], job["error"])
        blocks.append(Section("", [], case=case, where=In.JUNIT))
    verdict = [job["verdict"]] if job["verdict"] and job["verdict"] != outcome else []
    last_line = [
        f"Job {job['id']} ({job['name']}){': ' if outcome == job['verdict'] else ' '}",
        State(outcome),
    ]
    if verdict:
        last_line += ["; verdict: ", State(verdict[0])]
    if job["published"]:
        last_line.append(f"; published as {outcome_wording.marked(job['published'], job['timing_only'])}")
    flags = {"virtual": str(job["virtual"]).lower(), "timing_only": str(job["timing_only"]).lower()}
    return Report(
        id=job["id"],
        name=job["name"],
        state=outcome,
        tags=[*verdict, *[outcome_wording.TIMING_ONLY] * job["timing_only"], *["virtual"] * job["virtual"]],
        headline=outcome_wording.headline(job),
        cautions=list(_cautions(job)),
        blocks=blocks,
        reasons=list(_reasons(job)),
        last_line=last_line,
        footer=f"Job {job['id']}" + "".join(f", {key}={value}" for key, value in job["labels"].items()),
        properties={**job["labels"], **flags},
        started_at=job["created_at"],
    )


def _cautions(job: Job) -> Iterator[Block]:
    """JUnit has each device's notice in its own case."""
    yield from (Note(notice, "virtual", where=~In.JUNIT) for notice in wording.notices(job["runs"]))
    warnings = outcome_wording.warnings(job)
    yield from (Note(warning, "warn", "warning", where=~In.JUNIT) for warning in warnings)
    # Scores are not to be read without what is known against their data set, and Markdown omits the subjects.
    if any(run["quality"] for run in job["runs"]):
        yield from (
            Note(note, where=In.MARKDOWN) for note in outcome_wording.with_notes(job)[len(warnings) :]
        )


def _reasons(job: Job) -> Iterator[Block]:
    if job["over_budget"]:
        yield Note(job["over_budget"], "bad")
    if job["error"] and outcome_wording.is_own_error(job):
        yield Failure(outcome_wording.fault(job["error"]), job["error"]["message"], where=~In.JUNIT)
    questions = dict.fromkeys(one for run in job["runs"] for one in outcome_wording.open_questions(run))
    yield from (Note(question, where=In.TERMINAL) for question in questions)


def _title(subject: JobSubject) -> str:
    return outcome_wording.marked(subject["title"], subject["timing_only"])


def _subjects(job: Job) -> Iterator[Block]:
    """The terminal says what ran before the results, which are then the last thing in view."""
    for side, subject in zip(_SIDES, job["subjects"], strict=False):
        label, export = f"{side} " if job["kind"] == "compare" else "", subject["export"]
        facts: list[Block] = [Fact(*fact) for fact in (wording.export_facts(export) if export else ())]
        facts += [Fact("note", note) for note in subject["notes"]]
        if export and job["kind"] == "export":
            facts.append(_advice(export.get("advice", []), None, job))
        if facts or label:
            runner = f"runner {subject['runner']}" if subject["runner"] else ""
            yield Section(label + _title(subject), facts, aside=runner, where=In.TERMINAL)


def _workloads(job: Job) -> Iterator[Block]:
    """A page is read from the top, so it says what ran after the results."""
    for subject in job["subjects"]:
        blocks: list[Block] = [Note(note) for note in subject["notes"]]
        if export := subject["export"]:
            blocks.append(Drawing("export", [export]))
            if job["kind"] == "export":
                blocks.append(_advice(export.get("advice", []), None, job))
        if blocks:
            yield Section(subject["title"], blocks, aside="the workload", where=In.PAGE)


def _runs(job: Job, kept: Kept) -> Iterator[Block]:
    advised: set[tuple[str, str]] = set()
    said: dict[Block, str] = {}
    for run, name in zip(job["runs"], _case_names(job["runs"]), strict=True):
        questions = outcome_wording.open_questions(run)
        blocks = [
            Note(outcome_wording.headline_of_runs(job, [run]), where=In.JUNIT),
            *_troubles(run),
            Fact("device", wording.run_name(run), where=In.JUNIT),
        ]
        if run["comparison"]:
            blocks += _comparison(job, run, run["comparison"], kept)
        elif run["latency_ms"]:
            # The terminal does not say again what it advised for the devices above.
            top = {(one["rule"], one["layer"]) for one in run["advice"][:_TOP_ADVICE]}
            blocks += _single(job, run, kept, is_advised=top <= advised)
            advised |= top
        elif job["kind"] == "run":
            blocks += (
                replace(one, where=In.MARKDOWN) for one in (_latency(run, run), _cycles(run), _output(run))
            )
        blocks = after_the_answer(blocks, [Note(one, "warn", where=~In.TERMINAL) for one in questions])
        blocks = [*_unrepeated(blocks, said, wording.run_name(run)), Drawing("evidence", [run])]
        blocks += (Note(notice, where=In.JUNIT) for notice in wording.notices([run]))
        undecided = " ".join(questions) if run["verdict"] == "inconclusive" else None
        case = Case(name, run["state"], run["error"], undecided)
        yield Section(wording.run_name(run), blocks, outcome_wording.of_run(run), case=case)


def _unrepeated(blocks: Iterable[Block], said: dict[Block, str], device: str) -> Iterator[Block]:
    """What several devices have to say alike is said under the first. JUnit's cases each stand alone."""
    for block in blocks:
        is_remark = isinstance(block, Note) and block.tone == "warn"
        if isinstance(block, Fact) and not isinstance(block, Figure):
            is_remark = block.label == "note" or block.tone in ("warn", "bad")
        if not is_remark or said.setdefault(block, device) == device:
            yield block
            continue
        yield replace(block, where=block.where & In.JUNIT)
        if isinstance(block, Fact) and block.label != "note":
            yield replace(block, text=f"As on {said[block]}.", where=block.where & ~In.JUNIT)


def _case_names(runs: Sequence[Run]) -> Iterator[str]:
    """CI follows a case from build to build by its name, so that says what was asked for, not which phone ran it."""
    seen: Counter[str] = Counter()
    for run in runs:
        name = run["target"] or "any device"
        if name.startswith("id=") and run["device"]:
            name = run["device"]["model"] or "unknown model"
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} #{seen[name]}"


def _troubles(run: Run) -> Iterator[Block]:
    if run["waiting"]:
        yield Fact("waiting", run["waiting"], "busy", where=In.FULL)
    for attempt in run["attempts"]:
        if (error := attempt["error"]) and (attempt is not run["attempts"][-1] or error != run["error"]):
            said = f"on {attempt['device']}: {error['message']}"
            yield Fact(f"attempt {attempt['number']}", said, "soft", where=In.TERMINAL)
    if run["error"]:
        yield Fact(outcome_wording.fault(run["error"]), run["error"]["message"], "bad", where=~In.JUNIT)


def _single(job: Job, run: Run, kept: Kept, *, is_advised: bool) -> Iterator[Block]:
    for block in _measurement(run, kept.looks, run, ""):
        is_replaced = isinstance(block, Fact) and block.label == "warm-up" and "brief" in (job["plan"] or {})
        yield Fact("launches", _BRIEF, where=In.FULL) if is_replaced else block
    yield from (Drawing("player", [reel]) for reel in kept.reels(run))
    if cycles := run["cycles"]:
        table = layers(cycles)
        yield replace(table, where=In.TERMINAL)
        headers = [f">cycles ({cycles['source']})", *table.headers[1:]]
        yield replace(table, headers=headers, rows=table.rows[:_TOP_LAYERS], where=In.MARKDOWN)
    yield replace(_advice(run["advice"], run["cycles"], job), where=~In.TERMINAL if is_advised else In.ALL)
    repeat = wording.count(job["plan"]["repeat"], "iteration") if job["plan"] else "its iterations"
    dot = "the worst window of a sustained run" if run["sustained"] else f"the median of {repeat}"
    yield Drawing("launches", [[("latency", run["latency_ms"])], f"each dot is {dot}"])
    yield Drawing("details", [run, kept.sources[0]])


def _measurement(
    result: Measurement, looks: Callable[[Run, str], Looks], run: Run, side: str
) -> Iterator[Block]:
    yield _latency(result, run)
    for n, dispatch in enumerate(result["dispatches"] if result["dispatches"][1:] else ()):
        said = f"{wording.ms(dispatch['median_ms']):>10}  {dispatch['name']}"
        yield Fact("" if n else "dispatches", said, where=In.TERMINAL)
    yield from instruction_times.split(result)
    compiling = "–" if result["compile_ms"] is None else wording.ms(result["compile_ms"])
    tile = Tile("Compile time", compiling, wording.session_memory(result) or "")
    yield Figure("start-up", wording.start_up(result) or "", tile=tile, rank=3, where=In.FULL)
    yield from _other_readings(result, run)
    yield _output(result)
    yield from _output_checks(result)
    if sustained := result["sustained"]:
        yield Drawing("sustained", [sustained, result["latency_ms"]])
    if result["quality"]:
        # The lab reads the pictures from disk, and only if a page is drawn.
        yield Drawing("scores", [result, lambda: looks(run, side)], _scores(result))
    yield from _conditions(result)
    yield from _surroundings([result])
    yield _cycles(result)


def _latency(result: Measurement, run: Run) -> Figure:
    if not (latency := result["latency_ms"]):
        return Figure("latency", "", tile=Tile("Latency", "–"), rank=0)
    spread = "" if latency["spread_percent"] is None else f"± {latency['spread_percent']:.1f} %, "
    detail = f"{spread}p95 {wording.ms(latency['p95'])}"
    without = f", without {wording.left_out(run['left_out'])}" if run["left_out"] else ""
    tile = Tile(f"Latency, {latency['source']}", wording.ms(latency["median"]), detail + without)
    return Figure("latency", wording.latency(latency) + without, "strong", tile=tile, rank=0)


def _cycles(result: Measurement) -> Figure:
    if not (cycles := result["cycles"]):
        return Figure("NX cycles", "", tile=Tile("NX cycles", "–", "not captured"), rank=1)
    tile = Tile(f"NX cycles, {cycles['source']}", f"{cycles['total']:,.0f}", wording.confirmation(cycles))
    return Figure("NX cycles", wording.cycles(cycles), "strong", tile=tile, rank=1)


def _output(result: Measurement, label: str = "output") -> Figure:
    outputs, state = result["outputs"], wording.output_state(result)
    tone: Tone = "good" if outputs["passed"] else "bad"
    hint = ": it matches expected/" if state == "correct" else ""
    if outputs["passed"] is None:
        cure = "put the right values in the workload's expected/ folder"
        tone, hint = "warn", f": {cure if outputs['checks'] else 'no output is saved'}"
    tile = Tile("Output", state, wording.count(len(outputs["checks"]), "output"), state)
    if outputs["passed"] and "against" in outputs:
        tile = Tile("Output", "matches", outputs["against"], "correct")
    return Figure(label, state if result["latency_ms"] else "", tone, tile=tile, rank=2, hint=hint)


def _output_checks(result: Measurement) -> list[Block]:
    return [Fact("", line, where=In.TERMINAL) for line in outcome_wording.output_checks(result)]


def _other_readings(result: Measurement, run: Run) -> Iterator[Block]:
    """Any metric that is not a score gets a figure here, with no code of its own."""
    for reading in run["readings"] if result is run else readings.listed(readings.readings(result)):
        if "against" in reading or reading["metric"] in _IN_FULL:
            continue
        metric = wording.cost_of(reading)
        is_emulated = (latency := result["latency_ms"]) and latency["source"] == "emulated"
        source = metric.on_virtual if is_emulated else "measured"
        value = metric.shown(reading["value"])
        tile = Tile(f"{metric.title[0].upper()}{metric.title[1:]}, {source}", value)
        where = ~_IN_START_UP[metric.name] if metric.name in _IN_START_UP else In.ALL
        yield Figure(metric.title, f"{value} {source}", tile=tile, rank=4, where=where)


def _scores(result: Measurement) -> list[Block]:
    quality = result["quality"]
    lines = [wording.score_line(score, quality) for score in quality["scores"]] if quality else []
    return [
        Fact(label, text, where=In.TEXT if text in lines else In.TERMINAL)
        for label, text in wording.quality_facts(quality, result["frames"])
    ]


def _conditions(result: Measurement, of: str = "") -> Iterator[Block]:
    """Says how the times were taken, and what they include. A comparison's sides share their warm-up."""
    if result["warmup"] and not of:
        yield Fact("warm-up", wording.warmup(result["warmup"]), where=In.FULL)
    if run := result["sustained"]:
        yield Fact(f"sustained{of}", wording.sustained(run), where=In.TERMINAL)
        yield Fact("", wording.windows(run), where=In.TERMINAL)
    if operators := result["off_nx"]:
        yield Fact(f"off NX{of}", wording.off_nx(operators), "warn", where=In.FULL)


def _surroundings(results: Sequence[Measurement]) -> Iterator[Block]:
    yield Fact("conditions", wording.main_conditions(results[-1]["conditions"]), "soft", where=In.TERMINAL)
    yield from (Fact("note", note, where=In.FULL) for note in outcome_wording.notes(results))


def layers(cycles: Cycles, most: int | None = _TOP_LAYERS) -> Table:
    """Lists the costliest layers, and sums the rest."""
    listed = layer_wording.rows(cycles)
    rows = [layer_wording.layer_row(row) for row in listed[:most]]
    if rest := listed[len(rows) :]:
        remaining, share = sum(row["cycles"] for row in rest), sum(row["share"] for row in rest)
        rows.append([f"{remaining:,.0f}", layer_wording.percent(share), "", f"({len(rest)} more)", ""])
    table = Table(layer_wording.LAYER_HEADERS, rows, indent=2 if most else 0)
    if any(row["output_shape"] for row in listed):
        # A short list keeps to one line a layer: the shapes give way first, and then the multiply-accumulates.
        return replace(table, spare=(4, 2) if most else ())
    headers, *rows = ([row[0], row[1], row[3]] for row in (table.headers, *rows))
    return replace(table, headers=headers, rows=rows)


def advice_facts(listed: Sequence[Advice], cycles: Cycles | None) -> Iterator[Fact]:
    for one in listed:
        stake = layer_wording.stake(one, cycles)
        yield Fact("advice", one["layer"] + (f" ({stake})" if stake else ""), "busy", where=In.TERMINAL)
        yield Fact("", one["message"], where=In.TERMINAL)


def _advice(listed: Sequence[Advice], cycles: Cycles | None, job: Job) -> Drawing:
    top, rest = listed[:_TOP_ADVICE], listed[_TOP_ADVICE:]
    facts = [
        *advice_facts(top, cycles),
        *(Fact(one["layer"], one["message"], where=In.MARKDOWN) for one in top),
    ]
    if rest:
        facts.append(Fact("", layer_wording.more_advice(len(rest), job["id"]), "soft", where=In.TERMINAL))
    return Drawing("advice", [listed, cycles], facts)


def _comparison(job: Job, run: Run, comparison: Comparison, kept: Kept) -> Iterator[Block]:
    """Markdown has only what moved or is undecided."""
    results, sides = comparison["results"], (comparison["a"], comparison["b"])
    rows = [[name, State(verdict), *rest] for name, verdict, *rest in map(wording.verdict_row, results)]
    table = Table(wording.VERDICT_HEADERS, rows, "verdicts", line="{0}: {1}; {2} to {3}, {4} ({5})")
    yield replace(table, where=~In.MARKDOWN)
    yield replace(table, rows=[row for row in rows if row[1] != "same"], where=In.MARKDOWN)
    if least := wording.least_effects(results):
        yield Note(least, "soft", where=In.FULL)
    if job["plan"]:
        speeds = [one for one in results if metric_of(one["metric"]).is_speed]
        yield Drawing("intervals", [speeds, job["plan"]["min_effect_percent"]])
    launches = [(name, side["latency_ms"]) for name, side in zip(_SIDES, sides, strict=True)]
    yield Drawing("launches", [launches, "a dot for each, and a bar at the median"])
    if moves := [wording.move_row(move) for move in comparison["layers"]]:
        tables = [
            Table(wording.MOVE_HEADERS, moves[:most], where=where) for where, most in _TOP_MOVES.items()
        ]
        yield Drawing("moves", [comparison["layers"], run["device"] and run["device"]["virtual"]], tables)
    yield from _sides_in_text(*sides)
    yield from (Drawing("player", [reel]) for reel in kept.reels(run))
    for name, side, subject, sources in zip(_SIDES, sides, job["subjects"], kept.sources, strict=True):
        details = [_advice(side["advice"], side["cycles"], job), Drawing("details", [side, sources])]
        folded = Group(f"Layers, outputs and provenance of {name}", details, folded=True)
        blocks = [*_measurement(side, kept.looks, run, name.lower()), folded]
        yield Group(f"{name}: {_title(subject)}", blocks, where=In.PAGE)


def _sides_in_text(a: Measurement, b: Measurement) -> Iterator[Block]:
    if a["off_nx"] and signature(a["off_nx"]) == signature(b["off_nx"]):
        blocks = [*_conditions({**a, "off_nx": None}, " of A"), *_conditions({**b, "off_nx": None}, " of B")]
        blocks.append(Fact("off NX of both", wording.off_nx(a["off_nx"]), "warn"))
    else:
        blocks = [*_conditions(a, " of A"), *_conditions(b, " of B")]
    blocks += [_output(a, "output of A"), *_output_checks(a), _output(b, "output of B"), *_output_checks(b)]
    yield Group("", [*blocks, *_surroundings([a, b])], where=In.TERMINAL)
    if not (a["outputs"]["passed"] and b["outputs"]["passed"]):
        states = f"Output of A: {wording.output_state(a)}. Output of B: {wording.output_state(b)}."
        yield Note(states, where=In.MARKDOWN)
    yield Group("", [_output(b), *_scores(b)], where=In.JUNIT)
