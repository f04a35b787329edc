"""Runs in a toolchain: `python -m generated.hunt TASK` prints a record for each of the task's seeds.

Each export is the real exporter, in a fork of one process that has paid for the imports.
"""

import contextlib
import gc
import importlib
import json
import os
import shutil
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from generated import judge
from generated.plans import Network, Plan, Shape, plan_of, samples_of, smaller

MARK = "record: "
_IN, _OUT, _RESULT = Path("/work/in"), Path("/work/out"), Path("/tmp/result.json")
_PLANS_APART = 10**9  # a seed whose plan cannot be built takes that of a seed this far on


@dataclass(frozen=True)
class Result:
    outcome: (
        str  # right, wrong, refused, obscure, or unbuilt where the framework itself takes no such network
    )
    code: str = ""
    message: str = ""
    excess: float | None = None
    listing: str = ""
    shapes: list[Shape] = field(default_factory=list)


def tried(plan: Plan, request: dict[str, Any]) -> Result:
    _RESULT.unlink(missing_ok=True)
    _forked(lambda: _RESULT.write_text(json.dumps(asdict(_try(plan, request)))))
    if not _RESULT.exists():
        return Result("wrong", "unjudged", "The framework or the reference model crashed.")
    return Result(**json.loads(_RESULT.read_text()))


def shrunk(plan: Plan, result: Result, request: dict[str, Any]) -> tuple[Plan, Result]:
    """Cuts the plan for as long as it fails in the same way."""
    for less in smaller(plan, list(map(tuple, result.shapes))) if result.shapes else ():
        if ((found := tried(less, request)).outcome, found.code) == (result.outcome, result.code):
            return shrunk(less, found, request)
    return plan, result


def record_of(seed: int, request: dict[str, Any], *, shrinking: bool) -> dict[str, Any]:
    plan, number, start = plan_of(seed), seed, _cpu_s()
    while (result := tried(plan, request)).outcome == "unbuilt":
        plan = replace(plan, blocks=plan_of(number := number + _PLANS_APART).blocks)
    if shrinking and result.outcome != "right":
        plan, result = shrunk(plan, result, request)
    shown = {"listing": "", "shapes": []} if result.outcome == "right" else {}
    return {"seed": seed, **asdict(plan), **asdict(result), **shown, "cpu_s": round(_cpu_s() - start, 1)}


def _cpu_s() -> float:
    return os.times().children_user + os.times().children_system


def _try(plan: Plan, request: dict[str, Any]) -> Result:
    for folder in (_IN / "model", _IN / "calibration", *_OUT.iterdir()):
        shutil.rmtree(folder) if folder.is_dir() else folder.unlink(missing_ok=True)
    for name in ("model", "calibration"):
        (_IN / name).mkdir()
    try:
        network = _network(plan)
    except LookupError:
        return Result("unbuilt")
    samples = samples_of(network.inputs)
    for at, column in enumerate(zip(*samples, strict=True)):
        np.save(_IN / "calibration" / f"input_{at}.npy", column)
    given = {} if plan.precision == "fp32" else {"calibration": {"name": "samples", "images": []}}
    told = request | {"entry": network.entry, "precision": plan.precision, "samples": given}
    (_IN / "request.json").write_text(json.dumps(told))
    _forked(_export)

    result = Result("right", listing=network.listing, shapes=network.shapes)
    if not (_OUT / "answer.json").exists():
        return replace(
            result, outcome="obscure", code="crashed", message=(_OUT / "export.log").read_text()[-600:]
        )
    answer = json.loads((_OUT / "answer.json").read_text())
    if answer.get("left_out"):  # its parts can be timed, but it is not exported whole
        answer = next(one for one in answer["warnings"] if one["code"] == "partial-delegation")
    if message := answer.get("message"):
        outcome = "refused" if judge.is_clear(message) else "obscure"
        return replace(result, outcome=outcome, code=answer["code"], message=message)
    # The last sample calibrates, so it is in range, but the exporter's own check never runs it.
    excess = judge.excess(plan, network, samples[-1], answer, _OUT / "model.tosa")
    warned = " ".join(sorted({one["code"] for one in answer["warnings"]}))
    return replace(
        result, outcome="right" if excess <= 1 else "wrong", excess=round(excess, 3), message=warned
    )


def _network(plan: Plan) -> Network:
    if plan.route == "tflite":
        from generated.as_tflite import LiteRtNetwork

        return LiteRtNetwork(plan, _IN / "model")
    from generated.as_pytorch import OnnxNetwork, PyTorchNetwork

    return (OnnxNetwork if plan.route == "onnx" else PyTorchNetwork)(plan, _IN / "model")


def _export() -> None:
    log = os.open(_OUT / "export.log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.argv[1:] = [str(_IN / "request.json")]
    importlib.import_module("nxlab_export.__main__").main()


def _forked(work: Callable[[], object]) -> None:
    if not (child := os.fork()):
        try:
            work()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.waitpid(child, 0)


def warm_up() -> None:
    """Much is imported or cached only when it is first used, so this lowers one model with ExecuTorch alone."""
    warnings.simplefilter("ignore")
    gc.disable()
    for name in ("ai_edge_litert.interpreter", "ai_edge_litert.schema_py_generated", "onnx", "onnxruntime"):
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(name)
    with contextlib.suppress(ModuleNotFoundError):
        import torch
        from executorch.backends.arm import quantizer, vgf
        from executorch.exir import to_edge_transform_and_lower
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        importlib.import_module("executorch.kernels.quantized")
        importlib.import_module("torch.onnx.utils")
        spec, example = vgf.VgfCompileSpec("TOSA-1.0+INT"), (torch.rand(1, 1, 2, 2),)
        recipe = quantizer.VgfQuantizer(spec).set_global(quantizer.get_symmetric_quantization_config())
        net = prepare_pt2e(
            torch.export.export(torch.nn.Conv2d(1, 1, 1), example).module(check_guards=False), recipe
        )
        net(*example)
        program, partitioners = torch.export.export(convert_pt2e(net), example), [vgf.VgfPartitioner(spec)]
        to_edge_transform_and_lower(program, partitioner=partitioners, generate_etrecord=True).to_executorch()
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    task = json.loads(Path(sys.argv[1]).read_text())
    warm_up()
    for one in task["seeds"]:
        print(f"\n{MARK}{json.dumps(record_of(one, task['request'], shrinking=task['shrink']))}", flush=True)
