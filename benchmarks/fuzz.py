"""Fuzzes nxlab's own parsers by mutating valid input.

    python benchmarks/fuzz.py [--seconds 20] [--seed 0] [TARGET ...]

A parser may succeed, or raise LabError. Any other exception, a result that is not valid JSON, or a case that
takes too long is a finding: it is printed with the seed that repeats it (`--seed N --cases 1`).
"""

import argparse
import contextlib
import io
import json
import random
import re
import runpy
import shutil
import struct
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import OpenEXR
import safetensors.numpy

from nxlab.cycles import capture, spirv
from nxlab.cycles.graph import explain, operators
from nxlab.errors import LabError
from nxlab.export import repeatable
from nxlab.fleet import selectors
from nxlab.quality import outputs
from nxlab.runtimes.executorch import timing
from nxlab.runtimes.executorch.prepare import prepare as prepare_program
from nxlab.runtimes.interface import summarise
from nxlab.runtimes.scenario.assembly import Assembly, Parts
from nxlab.runtimes.scenario.prepare import prepare
from nxlab.runtimes.scenario.profile import read_launch
from nxlab.runtimes.scenario.runtime import APP
from nxlab.runtimes.scenario.wiring import ModelExport
from nxlab.workloads import dataset_files, requirements, vgf
from nxlab.workloads.dataset_sources import gather_dataset
from nxlab.workloads.datasets import Dataset
from nxlab.workloads.info import WorkloadInfo
from nxlab.workloads.program import Program
from nxlab.workloads.scenario import Scenario
from nxlab.workloads.scenario_models import models_of
from nxlab.workloads.sources import gather
from nxlab_agent.android import evidence, readings, records

ROOT = Path(__file__).parents[1]
_GRAPH = Path(__file__).parents[1] / "tests/data/advice/varied-dynamic.vgf"
EXAMPLE = ROOT / "examples/sharpen"
_PROGRAMS = ROOT / "tests/data/programs"
SLOW_CPU_S = 2
_SCALED = {"layout": "NHWC", "scale": 0.25, "zero_point": -3}

Files = dict[str, bytes]

_VALUES: list[Any] = [
    None,
    True,
    0,
    -1,
    1.5,
    2**32,
    2**64,
    10**400,
    1e308,
    "",
    "?",
    ".",
    "..",
    "/",
    "a/b",
    "é\0",
]
_VALUES += [
    "x" * 5000,
    "\ud800",
    [],
    [[]],
    {},
    {"a": {}},
    [1] * 40,
    float("nan"),
    "scenario.json",
    "expected/x",
]
_PIECES = [b"\0", b"\xff" * 4, b"\n", b"\t", b";", b",", b"=", b"\\", b'"', b"-", b"9" * 5000, b"[" * 3000]
_PIECES += [
    b" " * 20_000,
    b"----\n",
    b"nan",
    b"/*",
    b"*",
    b"\xef\xbb\xbf",
    "\u0663\u00b2".encode(),
    b"(",
    b".",
]

_SETTINGS = b"""name = "n"
capture = "5-9"
[tolerance]
max_error = 1.5
[tolerance."detail.npy"]
min_psnr_db = 40
[defaults]
launches = 3
"""
_LOGCAT = b"""--------- beginning of main
12-25 06:00:01.123  4242  4250 I ScenarioService: arg=/data/data/app/files/timed-1/scenario.json
12-25 06:00:02.456  4242  4250 E ScenarioRunner: [Scenario-Runner] ERROR: Invalid VGF header
12-25 06:00:02.457  4242  4250 I ScenarioService: native exit code=-1
"""
_DUMPSYS = b"""/sys/class/devfreq/gpufreq_core/cur_freq 979000000 3
/sys/class/devfreq/gpufreq_top/max_freq 854000000 1
Clock limit: 60
IsStatusOverride: false
Thermal Status: 1
Current temperatures from HAL:
\tTemperature{mValue=41.5, mType=3, mName=skin, mStatus=1}
Current Battery Service state:
  USB powered: true
  present: true
  level: 60
  scale: 100
  temperature: 312
    CredentialType: PIN
[ro.product.model]: [Phone]
/dev/block/dm-5 1000 400 600 40% /data
/sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq 1800000
"""
_VKJSON = b'{"devices": [{"properties": {"deviceName": "Mali"}, "extensions": [{"extensionName": "x"}]}]}'


def mutate(content: bytes, rng: random.Random) -> bytes:
    if content[:1] == b"{" and rng.random() < 0.8:
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(_mutate_json(json.loads(content), rng)).encode()
    for _ in range(rng.choice((1, 1, 2, 5))):
        # Headers are where the decisions are.
        at = rng.randrange(min(len(content), rng.choice((160, len(content)))) + 1)
        head, tail = content[:at], content[at:]
        content = rng.choice(
            (
                head + rng.randbytes(1) + tail[1:],
                head + rng.randbytes(4) + tail[4:],
                head + rng.choice(_PIECES) + tail,
                head + re.sub(rb"\d+", rng.choice((b"0", b"-1", b"7", b"9" * 30)), tail, count=1),
                head + tail[rng.randrange(40) :],
                head + tail[: rng.randrange(200)] * rng.choice((2, 300)) + tail,
                head,
            )
        )
    return content


def _mutate_json(document: Any, rng: random.Random) -> Any:
    places = list(_places(document))
    for holder, key in rng.sample(places, min(len(places), 1)):
        other, other_key = rng.choice(places)
        choice = rng.random()
        if choice < 0.2:
            del holder[key]
        elif choice < 0.3 and isinstance(holder, dict):
            holder[str(other_key)] = holder.pop(key)
        else:
            holder[key] = json.loads(json.dumps(other[other_key] if choice < 0.5 else rng.choice(_VALUES)))
    return document


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _read_folder(folder: Path) -> Files:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _capture_files() -> Files:
    writer = runpy.run_path(str(ROOT / "tests/support/captures.py"))
    code = vgf.spirv(EXAMPLE / "sharpen.vgf", "sharpen.vgf", 0)
    segment = writer["segment_of"](code, random.Random(0), gpu="Mali-G1", dispatches=(0, 1), tasks=2)
    with tempfile.TemporaryDirectory() as folder:
        writer["write"](folder, [segment], gpu="Mali-G1", framed=False, text_info=True)
        return _read_folder(Path(folder))


def _profile_files() -> Files:
    row = {"Command name": "g", "Command type": "DataGraphDispatch", "Time for command [ms]": 1.5}
    profile = {
        "Timestamps": [{**row, "Iteration": n} for n in (1, 2)],
        "Memory Usage": [{"Iteration": 0, "Session memory [bytes]": 8}],
    }
    counters = {"Pipeline Setup": {"total time": 5, "unit": "microseconds"}}
    return {
        "profiling.json": json.dumps(profile).encode(),
        "perf-counters.json": json.dumps(counters).encode(),
    }


def _output_files() -> Files:
    floats = io.BytesIO()
    np.save(floats, np.ones((2, 3), np.float32))
    dds = runpy.run_path(str(ROOT / "tests/support/workloads.py"))["dds_bytes"](
        np.ones((2, 3, 4), np.float16), 10
    )
    files = {"a.npy": floats.getvalue(), "b.png": (EXAMPLE / "blurred.png").read_bytes(), "c.dds": dds}
    return {f"{side}/{name}": content for name, content in files.items() for side in ("got", "want")}


def _run_workload(path: Path) -> object:
    source = gather(path)
    with tempfile.TemporaryDirectory() as scratch:
        return prepare(source.files, source.entry, Path(scratch)).info.model_dump_json()


def _run_capture(folder: Path) -> object:
    # A changed size in a document would stop most mutations at the first check.
    for document in folder.rglob("*.json"):
        with contextlib.suppress(ValueError, LookupError, TypeError, OSError, RecursionError):
            fields = json.loads(document.read_bytes())
            for artifact in fields["artifacts"]:
                artifact["size"] = (folder / artifact["path"]).stat().st_size
            document.write_text(json.dumps(fields))
    return capture.decode(folder)


def _run_outputs(folder: Path) -> object:
    expected = {path.name: path for path in (folder / "want").iterdir()}
    return outputs.check(folder / "got", expected, WorkloadInfo(outputs=sorted(expected)))


def _run_spirv(folder: Path) -> object:
    assert len(repeatable.ordered(code := (folder / "input").read_bytes())) == len(code)
    return [spirv.location(label) for label in spirv.read((folder / "input").read_bytes()).labels.values()]


def _run_graph(folder: Path) -> object:
    graph = operators.read((folder / "input").read_bytes())
    bound = {place: (1, 17, 25, 3) for place in graph.inputs.values() if place}
    return explain.explain({0: operators.inferred(graph, bound)}, None)


def _on_text(*parsers: Callable[[str], object]) -> Callable[[Path], object]:
    return lambda folder: [repr(parse((folder / "input").read_text(errors="replace"))) for parse in parsers]


def _run_pipeline(folder: Path) -> object:
    """The tiny workload stands in for the model's export."""
    ends = {
        f"{role}s": [
            {"position": 0, "name": role, "uid": f"{role}_0_ref", "shape": [1, 32, 32, channels], **_SCALED}
        ]
        for role, channels in (("input", 3), ("output", 8))
    }
    report: Any = {"model": "model.py", "precision": "int8", **ends}
    source = gather(folder)
    scenario = Scenario.load(source.files[source.entry], source.entry, open_formats=True)
    exports = dict.fromkeys(models_of(scenario), ModelExport(ROOT / "tests/data/tiny", report))
    with tempfile.TemporaryDirectory() as scratch:
        return Assembly(Parts(scenario, source.files, {}), exports, Path(scratch)).assemble().record


@dataclass(frozen=True)
class Target:
    files: Callable[[], Files]  # valid input
    run: Callable[[Path], object]
    mutable: str = ""  # a pattern for the names of the files to change


_MODEL_FILES = {
    "net.py": b"from pkg.a import *\nHERE = Path(__file__).parent / 'w'\n"
    b"load(HERE / f'{x}.pt', 'c.json', '%s.png' % y)\n",
    "pkg/a.py": b"from . import b\nimport_module(f'{__name__}.{x}')\n__all__ = ['b']\n",
    "c.json": b'{"weights": "w/1.pt"}',
    "w/1.pt": b"0",
    "setup.py": b"pass",
}


def _example() -> Files:
    return _read_folder(EXAMPLE) | {"workload.toml": _SETTINGS}


def _dataset_files() -> Files:
    values = np.arange(24, dtype="f4").reshape(2, 3, 4)
    plain, packed, single = io.BytesIO(), io.BytesIO(), io.BytesIO()
    np.savez(plain, input_0=values, target_0=np.arange(2))
    np.savez_compressed(packed, input_0=values)
    np.save(single, values)
    files = {"plain.npz": plain, "packed.npz": packed, "folder/target_0.npy": single}
    picture = (EXAMPLE / "blurred.png").read_bytes()
    return {name: file.getvalue() for name, file in files.items()} | {
        f"folder/input_0/{n}.png": picture for n in (0, 1)
    }


def _labelled_files() -> Files:
    np.save(sample := io.BytesIO(), np.zeros(2, "f4"))
    return {f"set/val/{n}.npy": sample.getvalue() for n in (0, 1)} | {
        "set/labels.csv": b'My set\nfile,width,label\nval/0.npy,2,"cat"\n1,2,dog\n',
        "set/classes.txt": b"dog\ncat\n",
    }


def _render_files() -> Files:
    values = np.arange(48, dtype="f2").reshape(4, 4, 3) / 48
    with tempfile.TemporaryDirectory() as folder:
        OpenEXR.File({}, {"RGB": values}).write(path := f"{folder}/frame.exr")
        exr = Path(path).read_bytes()
    dds = struct.pack("<4sI4xII56xII4s40xI16x", b"DDS ", 124, 4, 6, 32, 4, b"DX10", 34) + values.tobytes()
    return {
        "capture/dataset.toml": b'input_0 = "x2/color"\ntarget_0 = "motion"\n',
        **{f"capture/x2/color/{clip}/0.exr": exr for clip in "ab"},
        **{f"capture/motion/{clip}/0.dds": dds for clip in "ab"},
        "clip.safetensors": safetensors.numpy.save({"input_0": values, "clip": np.arange(4) // 2}),
    }


def _run_datasets(folder: Path, names: tuple[str, ...] = ("plain.npz", "packed.npz", "folder")) -> object:
    counts = []
    for name in names:
        with tempfile.TemporaryDirectory() as out:
            dataset = Dataset.open(
                name, dataset_files.unpack(name, *gather_dataset(folder / name), Path(out))
            )
            counts += [column[len(column) - 1].size for column in dataset.inputs.values()]
    return counts


def _program_files() -> Files:
    folder = _PROGRAMS / "nx-cpu"
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}


def _run_program(folder: Path) -> object:
    files = {name: folder / name for name in _program_files()}
    with tempfile.TemporaryDirectory() as out:
        options: dict[str, Any] = {"shapes": (), "inputs": {}, "replace": {}, "threads": None}
        return prepare_program(files, "program.json", Path(out), **options).info.model_dump()


def _run_etdump(folder: Path) -> object:
    calls = timing.calls_of(timing.read_blocks(folder))
    read = timing.from_etdump(folder, 0, max(len(calls), 1))
    return summarise([read], False), timing.breakdown(
        Program.load(ROOT / "examples/blend/program.json"), calls
    )


TARGETS = {
    "program": Target(_program_files, _run_program, r"\.json$"),
    "etdump": Target(lambda: {timing.ETDUMP: (_PROGRAMS / "cpu.etdp").read_bytes()}, _run_etdump),
    "dataset": Target(_dataset_files, _run_datasets),
    "renders": Target(_render_files, lambda folder: _run_datasets(folder, ("capture", "clip.safetensors"))),
    "labels": Target(_labelled_files, lambda folder: _run_datasets(folder, ("set",)), r"\.(csv|txt)$"),
    "credentials": Target(
        lambda: {
            "net.py": b"open('a.yaml')",
            "a.yaml": b"bos_token: '<s>'\npassword: ${P}\nurl: db://u:{p}@h\n",
        },
        lambda folder: list(gather(folder / "net.py").files),
    ),
    "scenario": Target(_example, _run_workload, r"scenario\.json"),
    "pipeline": Target(lambda: _read_folder(ROOT / "tests/data/pipeline"), _run_pipeline, r"\.(json|comp)$"),
    "settings": Target(_example, _run_workload, r"workload\.toml"),
    "resources": Target(_example, _run_workload, r"\.(npy|png|comp|glsl)$"),
    "vgf": Target(_example, lambda folder: _run_workload(folder / "sharpen.vgf"), r"\.vgf$"),
    "spirv": Target(lambda: {"input": vgf.spirv(EXAMPLE / "sharpen.vgf", "sharpen.vgf", 0)}, _run_spirv),
    "graph": Target(lambda: {"input": vgf.spirv(_GRAPH, _GRAPH.name, 0)}, _run_graph),
    "capture": Target(_capture_files, _run_capture),
    "profile": Target(_profile_files, lambda folder: summarise([read_launch(folder, 1, 1)], False)),
    "outputs": Target(_output_files, _run_outputs),
    "python": Target(lambda: _MODEL_FILES, lambda folder: list(gather(folder / "net.py").files)),
    "requirements": Target(
        lambda: {
            "input": b"-r more\ntimm[x]>=1,<2 ; os_name == 'posix' \\\n --hash=sha256:0 # why\n",
            "more": b"a",
        },
        lambda folder: requirements.read(folder / "input"),
    ),
    "onnx": Target(
        lambda: {"net.onnx": b"\x08\x08\x0a\x08location\x12\x06w.data", "w.data": b"0"},
        lambda folder: list(gather(folder / "net.onnx").files),
    ),
    "logcat": Target(
        lambda: {"input": _LOGCAT},
        _on_text(
            readings.parse_log,
            lambda text: evidence.of_system(text, APP),
            lambda text: evidence.of_launch(text, APP),
        ),
    ),
    "dumpsys": Target(
        lambda: {"input": _DUMPSYS},
        _on_text(
            readings.parse_thermal,
            readings.parse_battery,
            readings.parse_properties,
            readings.parse_free_kib,
            readings.parse_clocks_khz,
            readings.has_screen_lock,
        ),
    ),
    "exit-info": Target(
        lambda: {"input": b"ApplicationExitInfo #0:\n pid=7 realUid=1\n reason=3 (LOW_MEMORY) status=0\n"},
        _on_text(readings.parse_exits),
    ),
    "vkjson": Target(lambda: {"input": _VKJSON}, _on_text(readings.parse_vkjson)),
    "records": Target(
        lambda: {"input": b"timed-1/log 5\nhello\nsettled 0\n\n"},
        lambda folder: records.parse_records((folder / "input").read_bytes()),
    ),
    "selector": Target(lambda: {"input": b"model=Pixel*,tag!=slow,kind=android"}, _on_text(selectors.parse)),
}


@dataclass
class Outcome:
    accepted: int = 0
    refused: int = 0
    findings: dict[str, str] = field(default_factory=dict)  # the first case of each kind


def fuzz(target: Target, first_seed: int, cases: int, seconds: float) -> Outcome:
    files, outcome = target.files(), Outcome()
    mutable = [name for name in files if re.search(target.mutable, name)]
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory(prefix="nxlab-fuzz-") as scratch:
        folder = Path(scratch, "input")
        _write(folder, files)
        target.run(folder)  # the input as it is has to be valid
        for seed in range(first_seed, first_seed + cases):
            if time.monotonic() > deadline:
                break
            rng = random.Random(seed)
            name = rng.choice(mutable)
            shutil.rmtree(folder)
            _write(folder, files | {name: mutate(files[name], rng)})
            _try(target, folder, f"seed {seed}, {name}", outcome)
    return outcome


def _write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _try(target: Target, folder: Path, case: str, outcome: Outcome) -> None:
    started = time.process_time()
    try:
        json.dumps(target.run(folder), allow_nan=False, ensure_ascii=False).encode()
        outcome.accepted += 1
    except LabError as error:
        outcome.refused += 1
        if re.search("[\ud800-\udfff]", error.message):
            outcome.findings.setdefault("a message that cannot be printed", case)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        outcome.findings.setdefault(f"{type(error).__name__} at {frame.filename}:{frame.lineno}", case)
    if time.process_time() - started > SLOW_CPU_S:
        outcome.findings.setdefault(SLOW, case)


SLOW = f"more than {SLOW_CPU_S} s of CPU"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=20, help="for each target")
    parser.add_argument("--cases", type=int, default=10**9, help="for each target")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.targets) - TARGETS.keys():
        parser.error(f"no such target: {', '.join(unknown)}")
    has_findings = False
    for name in options.targets or TARGETS:
        outcome = fuzz(TARGETS[name], options.seed, options.cases, options.seconds)
        print(f"{name:10} {outcome.accepted:7} accepted {outcome.refused:7} refused", flush=True)
        for finding, case in outcome.findings.items():
            print(f"    {finding} ({case})", flush=True)
            has_findings = True
    return int(has_findings)


if __name__ == "__main__":
    sys.exit(main())
