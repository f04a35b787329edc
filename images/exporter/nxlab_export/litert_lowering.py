"""Takes a static .tflite through Arm's converters, and names the operators at which they stop."""

import re
import subprocess
from pathlib import Path
from typing import Any

from nxlab_export import litert_model, litert_rewrites, programs
from nxlab_export.answer import OUT, TOSA, VGF, Made, stage
from nxlab_export.failures import RefusalError
from nxlab_export.litert_model import Op, Type
from nxlab_export.litert_rewrites import MOST_SHRINKING

_MLIR = OUT / "model.mlir"
_LEFT = re.compile(r"""(?:= "?|')tfl\.(\w+)["' (](?!= )""")
_DIAGNOSTIC = re.compile(r'^loc\((?:fused\[)?"([^"]+)".*?: error: (.*)$', re.MULTILINE)
_MOST_NAMED = 12


def convert(model: Any, path: Path, entry: str, made: Made, *, is_integer: bool) -> None:
    """An operator that has no integer form stays float, for which `model` and its file are changed."""
    stage("Lowering to TOSA")
    _refuse_steep_resizes(model, entry)
    if litert_rewrites.for_integers(model):
        litert_model.write(model, path)
    while stuck := _stuck(model, path):
        if not litert_rewrites.in_float(model, stuck):
            named = [f"{_described(model, one)}{f' ({why})' * bool(why)}" for one, why in stuck.items()]
            raise _cannot_lower(entry, named, "Replace or remove them.")
        litert_model.write(model, path)
    if left := sorted(set(_LEFT.findall(_MLIR.read_text(errors="replace")))):  # in a loop or a branch
        raise _cannot_lower(entry, [kind.upper() for kind in left], "Replace or remove them.")
    programs.convert_to_vgf(_MLIR)
    programs.run("model-converter", "--tosa-flatbuffer", "--input", _MLIR, "--output", TOSA)
    _MLIR.unlink()
    if is_integer:
        _say_what_stays_float(model, entry, made)


def _say_what_stays_float(model: Any, entry: str, made: Made) -> None:
    graph = model.subgraphs[0]
    results = {
        one: graph.tensors[one.outputs[0]]
        for one in graph.operators
        if litert_model.kind_of(model, one) not in (Op.QUANTIZE, Op.DEQUANTIZE)
    }
    floats = [
        _described(model, one)
        for one, result in results.items()
        if result.type == Type.FLOAT32 and not litert_rewrites.is_added(result)
    ]
    if floats and not any(map(litert_model.is_scaled, results.values())):
        VGF.unlink()
        raise _cannot_lower(
            entry, floats, "None has an integer form. Use --precision fp32, which NX cannot run."
        )
    if floats:
        named = "; ".join(floats[:_MOST_NAMED])
        made.warn(
            "stays-float", f"These have no integer form, so they stay float and cannot run on NX: {named}."
        )


def _stuck(model: Any, path: Path) -> dict[Any, str]:
    """Gives the operators that the converter does not take, each with its reason if it gave one."""
    try:
        said = programs.run("tosa-converter-for-tflite", path, "--text", "--emit-debug-info", "-o", _MLIR)
    except subprocess.CalledProcessError as error:
        if found := _named_in(model, error.stderr.decode(errors="replace")):
            return found
        raise
    # It reports some errors, and then writes a graph that is not valid.
    return _named_in(model, said + _MLIR.read_text(errors="replace"))


def _named_in(model: Any, text: str) -> dict[Any, str]:
    graph, kinds, reasons = model.subgraphs[0], set(_LEFT.findall(text)), dict(_DIAGNOSTIC.findall(text))
    names = {one: litert_model.name_of(graph.tensors[one.outputs[0]]) for one in graph.operators}
    left = {one: "" for one in names if litert_model.kind_name(model, one).lower() in kinds}
    return left or {one: reasons[name][:300] for one, name in names.items() if name in reasons}


def _refuse_steep_resizes(model: Any, entry: str) -> None:
    """The converter writes these, but they are not valid TOSA."""
    graph, steep = model.subgraphs[0], []
    for one in graph.operators:
        if litert_model.kind_of(model, one) == Op.RESIZE_BILINEAR:
            old, new = (graph.tensors[ends[0]].shape[1:3] for ends in (one.inputs, one.outputs))
            less = int(one.builtinOptions.alignCorners)
            if any(
                b > less and a - less >= MOST_SHRINKING * (b - less) for a, b in zip(old, new, strict=True)
            ):
                steep.append(_described(model, one))
    if steep:
        raise _cannot_lower(
            entry, steep, f"TOSA shrinks by less than {MOST_SHRINKING} times: resize in two steps."
        )


def _described(model: Any, operator: Any) -> str:
    return litert_model.described(model, operator, operator.outputs[0])


def _cannot_lower(entry: str, named: list[str], cure: str) -> RefusalError:
    message = (
        f"{entry} has operators that cannot be lowered to TOSA: {', '.join(named[:_MOST_NAMED])}. {cure}"
    )
    return RefusalError("workload", "partial-delegation", message, named)
