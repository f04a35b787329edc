"""Says how a tensor holds real values, and writes the GLSL that converts them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nxlab.documents.export import ExportedTensor
from nxlab.runtimes.scenario.unrolling import WORKGROUP
from nxlab.workloads import arrays
from nxlab.workloads.scenario_models import identifier

FLOAT = "VK_FORMAT_R32_SFLOAT"
_EXTENSIONS = """#extension GL_ARM_tensors : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
"""
_HEAD = f"#version 460\n{_EXTENSIONS}layout(local_size_x = {WORKGROUP}) in;\n"
_EACH = """void main() {{
    uint at = gl_GlobalInvocationID.y * gl_NumWorkGroups.x * {workgroup}u + gl_GlobalInvocationID.x;
    if (at >= {size}u) return;
    {body}
}}
"""
# Another GPU's arithmetic rounds some values to the next step. A nudge does that to an eighth of them, and moves
# what is read by half a step, so its effect on the outputs is what rounding can explain.
_WRITE_NUDGE, _READ_NUDGE, _FLOAT_NUDGE = 0.125, 0.5, 1.0005


@dataclass(frozen=True)
class Encoding:
    format: str
    shape: tuple[int, ...]  # as stored
    layout: str | None = None
    scale: float | None = None
    zero_point: int = 0

    @classmethod
    def of(cls, tensor: ExportedTensor, vk_format: str) -> "Encoding":
        shape = tuple(tensor["shape"])
        layout = tensor["layout"] if len(shape) == 4 else None
        return cls(vk_format, shape, layout, tensor["scale"], tensor["zero_point"] or 0)

    @property
    def dtype(self) -> np.dtype[Any]:
        return arrays.dtypes_of(self.format)[0]

    @property
    def is_real(self) -> bool:
        """The others are a model's own integers, which are the same at every precision."""
        return self.scale is not None or self.dtype.kind == "f"

    @property
    def glsl_type(self) -> str:
        return {"float32": "float", "bool": "bool"}.get(self.dtype.name, f"{self.dtype.name}_t")

    def as_float(self, vk_format: str = FLOAT) -> "Encoding":
        return replace(self, format=vk_format, scale=None, zero_point=0) if self.is_real else self

    def axes_in(self, other: "Encoding") -> list[int] | None:
        """Gives, for each axis of `other`, the axis here that it is. None means that the shapes differ."""
        if self.layout and other.layout:
            axes = [self.layout.index(letter) for letter in other.layout]
            if tuple(self.shape[axis] for axis in axes) == other.shape:
                return axes
        return list(range(len(self.shape))) if self.shape == other.shape else None


def literal(value: float) -> str:
    """Nine digits give a float32 back exactly, in GLSL and in C."""
    return f"{float(np.float32(value)):.8e}"


def include(uid: str, tensors: dict[str, Encoding], *, nudged: bool = False) -> str:
    """Writes a model's include. `tensors` is keyed as INPUT_0 and OUTPUT_0."""
    prefix = identifier(uid).upper()
    parts = [
        "// nxlab wrote this for one export of the model. The next export may have other values.\n"
        f"#ifndef NXLAB_{prefix}_GLSL\n#define NXLAB_{prefix}_GLSL\n{_EXTENSIONS}",
        *(_macros(f"{prefix}_{slot}", one, nudged) for slot, one in tensors.items()),
        "#endif\n",
    ]
    return "\n".join(parts)


def _macros(name: str, tensor: Encoding, nudged: bool) -> str:
    values = {
        "TYPE": tensor.glsl_type,
        "RANK": str(len(tensor.shape)),
        "SCALE": literal(tensor.scale or 1),
        "ZERO_POINT": f"({tensor.zero_point})",
    }
    if tensor.layout:
        sizes = dict(zip(tensor.layout, tensor.shape, strict=True))
        values |= {"CHANNELS": str(sizes["C"]), "HEIGHT": str(sizes["H"]), "WIDTH": str(sizes["W"])}
        at = {"N": "0u", "C": "uint(channel)", "H": "uint(y)", "W": "uint(x)"}
        values["AT(x, y, channel)"] = f"uint[]({', '.join(at[letter] for letter in tensor.layout)})"
    values |= {"FROM_REAL(x)": f"{name.lower()}_from_real(x)", "TO_REAL(v)": f"{name.lower()}_to_real(v)"}
    lines = [f"#define {name}_{key} {value}" for key, value in values.items()]
    written, read = _conversions(name, tensor, nudged)
    # These are functions, because a cast in a macro would take a vector's first value and drop the rest.
    for real, stored in _types(tensor):
        lines.append(f"{stored} {name.lower()}_from_real({real} x) {{ return {stored}({written}); }}")
        lines.append(f"{real} {name.lower()}_to_real({stored} v) {{ return {read.format(real=real)}; }}")
    return "\n".join(lines) + "\n"


def _types(tensor: Encoding) -> list[tuple[str, str]]:
    letters = "b" if tensor.dtype.kind == "b" else f"{tensor.dtype.kind}{8 * tensor.dtype.itemsize}"
    return [("float", tensor.glsl_type), *((f"vec{size}", f"{letters}vec{size}") for size in (2, 3, 4))]


def _conversions(name: str, tensor: Encoding, nudged: bool) -> tuple[str, str]:
    if tensor.scale is None:
        factor = f" * {_FLOAT_NUDGE}" if nudged and tensor.is_real else ""
        return "roundEven(x)" if tensor.dtype.kind in "iu" else f"x{factor}", f"{{real}}(v){factor}"
    ends = np.iinfo(tensor.dtype)
    before, after = (f" + {_WRITE_NUDGE}", f" + {_READ_NUDGE}") if nudged else ("", "")
    # By the reciprocal and to even, as PyTorch does it.
    steps = f"roundEven(x * {literal(1 / tensor.scale)}{before}) + float({name}_ZERO_POINT)"
    return (
        f"clamp({steps}, {ends.min}.0, {ends.max}.0)",
        f"({{real}}(v) - float({name}_ZERO_POINT){after}) * {name}_SCALE",
    )


def converter(source: Encoding, sink: Encoding, *, nudged: bool = False) -> str:
    """Writes a shader that fills the tensor at binding 1 with the real values of that at binding 0."""
    axes = sink.axes_in(source)
    assert axes is not None
    at = _indexes(sink)
    value = "SINK_FROM_REAL(SOURCE_TO_REAL(value))" if source.is_real else "SINK_TYPE(value)"
    body = (
        f"SOURCE_TYPE value;\n    tensorReadARM(source, uint[]({', '.join(at[axis] for axis in axes)}), value);\n"
        f"    tensorWriteARM(sink, uint[]({', '.join(at)}), {value});"
    )
    return "".join(
        [
            _HEAD,
            _macros("SOURCE", source, nudged=False),
            _macros("SINK", sink, nudged),
            "layout(set = 0, binding = 0) readonly uniform tensorARM<SOURCE_TYPE, SOURCE_RANK> source;\n",
            "layout(set = 0, binding = 1) writeonly uniform tensorARM<SINK_TYPE, SINK_RANK> sink;\n",
            _EACH.format(workgroup=WORKGROUP, size=math.prod(sink.shape), body=body),
        ]
    )


def spoiler(sink: Encoding) -> str:
    """Writes a shader that fills a float tensor with NaN, which shows later where nothing wrote to it."""
    nan = f"{sink.glsl_type}(uintBitsToFloat(0x7fc00000u))"
    body = f"tensorWriteARM(sink, uint[]({', '.join(_indexes(sink))}), {nan});"
    return (
        f"{_HEAD}layout(set = 0, binding = 0) writeonly uniform tensorARM<{sink.glsl_type}, {len(sink.shape)}> sink;\n"
        + _EACH.format(workgroup=WORKGROUP, size=math.prod(sink.shape), body=body)
    )


def _indexes(tensor: Encoding) -> list[str]:
    shape = tensor.shape
    return [f"at / {math.prod(shape[axis + 1 :])}u % {dim}u" for axis, dim in enumerate(shape)]
