"""A team's lab after a month: a nightly suite, published versions, a sweep, a bisection and the usual troubles."""

import random
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from nxlab.cycles.capture import decode
from nxlab.jobs.kinds import advice
from nxlab.jobs.submit.subjects import Subjects
from nxlab.store import suites
from nxlab.store.records import Side
from nxlab.tracking.suites import definitions
from nxlab.workloads import vgf
from support import captures
from support.workloads import DATA

DAY_S = 86400
QUICK = {"launches": 3, "repeat": 3, "warmup": 1}
# Each version of the upscaler, by its first day: its commit, and the milliseconds that it takes.
VERSIONS = {
    0: ("3f9a1c2e77", 3.2),
    9: ("77d0b4e015", 3.21),
    18: ("b81c09d4aa", 3.22),
    28: ("c41e9aa302", 4.4),
}
BUDGET_MS = 4.6


def live(team, days=30):
    """Played phones give only times, so cycles, memory and a score are made up here to go with them."""
    bench, real_time, behind = team.bench, time.time, SimpleNamespace(s=0)
    graph = DATA / "advice" / "channel-count.vgf"
    captures.write(team.folder / "capture", [captures.segment_of(vgf.spirv(graph, "", 0), random.Random(1))])
    counted, explain = decode(team.folder / "capture", vgfs=[graph]), advice.add

    def with_more(session, outcome):
        explain(session, outcome)
        results = (
            [outcome.comparison["a"], outcome.measurement] if outcome.comparison else [outcome.measurement]
        )
        for side, result in zip(session.sides, results, strict=True):
            cost = float(side.export["vgf_sha256"]) if side.export else 10.0
            result["peak_memory_bytes"] = 48 * 2**20
            if "backend" not in side.subject:
                result["cycles"] = {**counted, "total": 250_000 * round(cost, 1)}
                result["session_memory_bytes"] = 3 * 2**20
            if cost < 5:
                score = {"output": 0, "name": "psnr", "against": "target", "value": 31.25, "float": 31.5}
                result["quality"] = {"samples": 16, "scores": [{**score, "worst_sample": 3}]}

    # A played export is always a scenario, so another backend gives only a series of that name.
    def as_a_scenario(subjects, side, adopt=Subjects.adopt_export):
        return replace(adopt(subjects, side), runner=None)

    def as_asked(side, as_made=Side.as_made.fget):
        return {**as_made(side), "backend": side.subject.get("backend", "nx")}

    def submit(user, cost_ms, **options):
        request = {"subjects": [bench.model(cost_ms)], "options": {**QUICK, **options}}
        return bench.lab.submissions.submit(request, user)

    def add_suite(commit, cost_ms):
        cpu = {**QUICK, "backend": "cpu"}
        workloads = [
            {
                "name": "upscaler",
                "subject": bench.model(cost_ms),
                "max_latency_ms": BUDGET_MS,
                "options": [QUICK],
            },
            {"name": "classifier", "subject": bench.model(12), "max_latency_ms": 20, "options": [QUICK, cpu]},
            *(
                {"name": name, "subject": bench.model(cost), "options": [QUICK], "devices": ["id=d"]}
                for name, cost in (("depth", 7), ("segmenter", 9))
            ),
        ]
        request = {"name": "nightly", "workloads": workloads, "labels": {"commit": commit}}
        definitions.add(bench.lab.database, bench.lab.subjects, request, "ann")

    bench.lab.exporter.resolve = lambda *_: None  # its exports are played, whatever the backend
    for phone in ("a", "b"):
        bench.phones[phone]._model = "Flagship"
        bench.plug(phone)
    bench.plug("c", "Compact", slowness=1.25)
    bench.plug("d", "Tablet", slowness=0.9)
    bench.noise, made = 0.004, SimpleNamespace(published=[])
    with (
        mock.patch("time.time", lambda: real_time() - behind.s),
        mock.patch("nxlab.jobs.kinds.advice.add", with_more),
        mock.patch.object(Subjects, "adopt_export", as_a_scenario),
        mock.patch.object(Side, "as_made", property(as_asked)),
    ):
        for day in range(30 - days, 30):
            behind.s = (29 - day) * DAY_S + 3600
            if day in VERSIONS or day == 30 - days:
                commit, cost_ms = VERSIONS[max(first for first in VERSIONS if first <= day)]
                add_suite(commit, cost_ms)
                if cost_ms < 4:
                    given = {"name": "upscaler", "publish": "main", "timing_only": True, "device": "id=a"}
                    made.published.append(submit("ann", cost_ms, labels={"commit": commit}, **given))
                    bench.drain()
            if day == 23:
                bench.slowness["d"] *= 1.15
            made.night = bench.night("nightly")
        behind.s = 0
        made.old, made.new = (
            submit(
                "bob", cost_ms, name="upscaler", device="id=a", labels={"commit": commit, "branch": "wider-é"}
            )
            for commit, cost_ms in (("0d5e11aa", 3.0), ("9be2077c", 3.6))
        )
        bench.drain()
        made.rerun = team.bob.rerun(made.new)["id"]
        made.sweep = team.ann.sweep(
            bench.model(2.5), {"param.width": [8, 16, 32]}, device="id=a", name="denoiser", **QUICK
        )["id"]
        for cost_ms in (4.4, 3.22):
            subjects = [bench.model(3.2), bench.model(cost_ms)]
            options = {**QUICK, "device": "id=a", "name": "upscaler", "timing_only": True}
            request = {"kind": "compare", "subjects": subjects, "options": options, "bisection": "5e1f00d1"}
            bench.lab.submissions.submit(request, "ann")
        bench.drain()
    bench.set_away("b")
    # A played phone takes no data set, which a bound on a score needs when it is run.
    with bench.lab.database.write() as connection:
        definition = suites.find(connection, "nightly").definition
        definition["workloads"][0]["options"][0]["require_scores"] = ["psnr>=30"]
        suites.put(connection, definition, "ann", time.time())
    return made
