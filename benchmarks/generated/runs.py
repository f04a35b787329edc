"""Hands seeds to the toolchains, and keeps what comes back."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from generated.hunt import MARK
from generated.plans import plan_of
from nxlab.containers import sandbox
from nxlab.containers.images import context_files
from nxlab.export.container import code_folder
from nxlab.export.request import ExportRequest
from support.images import built, lab_images

Record = dict[str, Any]

_TOOLCHAINS = {"pytorch": "onnx", "onnx": "onnx", "tflite": "litert"}  # the first holds the default one
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_COMMAND = ("sh", "-c", 'eval "$(emulation_layer 2>/dev/null)"; exec python -m generated.hunt task.json')
_SECONDS_A_MODEL = 600


def records_of(
    seeds: Sequence[int], journal: Path | None = None, *, shrink: bool = True, edits: Mapping[str, bytes] = {}
) -> list[Record]:
    """`edits` replace files of the exporter, by which a test shows that a wrong one is seen."""
    lines = journal.read_text().splitlines() if journal and journal.exists() else []
    known = {record["seed"]: record for record in map(json.loads, lines)}

    def heard(line: str) -> None:
        if line.startswith(MARK):
            record = json.loads(line.removeprefix(MARK))
            known[record["seed"]] = record
            if journal:
                with journal.open("a") as file:
                    print(json.dumps(record), file=file)

    for toolchain in dict.fromkeys(_TOOLCHAINS.values()):
        if not (
            due := [one for one in seeds if one not in known and _TOOLCHAINS[plan_of(one).route] == toolchain]
        ):
            continue
        task = json.dumps({"seeds": due, "shrink": shrink, "request": request()}).encode()
        inputs = {f"generated/{path.name}": path for path in Path(__file__).parent.glob("*.py")}
        outcome = sandbox.run(
            lab_images().client,
            built(toolchain).id,
            _COMMAND,
            inputs={**context_files(code_folder()), **inputs, "task.json": task, **edits},
            limits=sandbox.Limits(timeout_s=_SECONDS_A_MODEL * len(due)),
            environment=_ENVIRONMENT,
            progress=heard,
        )
        if not outcome.ok:
            raise RuntimeError(f"The {toolchain} toolchain stopped:\n{outcome.tail}")
    return [known[seed] for seed in seeds]


def request() -> Record:
    """Gives what the coordinator tells an export that has no options."""
    return {**ExportRequest({}, "model.py").options, "timeout_s": _SECONDS_A_MODEL}


def described(record: Record) -> str:
    title = f"Seed {record['seed']} ({record['route']}, {record['precision']}) is {record['outcome']}"
    why = record["message"] if record["code"] else f"Its error is {record['excess']} times what is allowed."
    return f"{title}: {why}\n\n{record['listing']}"
