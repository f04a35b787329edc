"""Runs a PyTorch program with other roundings, to learn how far those alone move its results."""

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from nxlab_export import delegation, rounding
from nxlab_export.answer import Array
from nxlab_export.locations import MOVING, WEIGHTED, kind_of, place
from nxlab_export.rounding import Layer
from nxlab_export.torch_inputs import Inputs

_QUANTISE, _DEQUANTISE = "quantize_per_tensor", "dequantize_per_tensor"
_TIES = {2: 0.02, 3: -0.02}  # the trials in which every tie goes one way, as in TOSA
_FLOAT_ULPS = 4
_EXACT = MOVING | {
    "add",
    "sub",
    "mul",
    "neg",
    "abs",
    "relu",
    "clamp",
    "hardtanh",
    "minimum",
    "maximum",
    "where",
}
_EXACT |= {"cat", "stack", "slice", "select", "getitem", "expand", "repeat", "pad", "flip", "grid_sampler"}
_EXACT |= {"pixel_shuffle", "pixel_unshuffle", "upsample_nearest2d", "max_pool2d"}
# These add up in 48 bits, which TOSA rescales with a multiplier of only 15.
_WIDE_ACCUMULATORS = WEIGHTED | {"matmul", "bmm", "mm", "upsample_bilinear2d"}
_WIDE_ACCUMULATOR_STEPS = 4
INT16_UNIT = 2  # steps that need no explaining, as the trials allow for tables


class Rounder:
    def __init__(self, program: Any) -> None:
        self._module = program.module(check_guards=False)
        graph = self._module.graph
        is_quantised = any(kind_of(node) == _QUANTISE for node in graph.nodes)
        # For each value that depends on an input, the nearest layers that it comes from.
        origins: dict[Any, set[int]] = {node: set() for node in graph.find_nodes(op="placeholder")}
        self._layers: dict[Any, list[int]] = {}
        for node in graph.nodes:
            if sources := [origins[one] for one in node.all_input_nodes if one in origins]:
                origins[node] = set().union(*sources)
                if _rounds(node, is_quantised=is_quantised):
                    self._layers[node], origins[node] = sorted(origins[node]), {len(self._layers)}

    def outputs(self, inputs: Inputs, trial: int | None) -> list[Any]:
        return _Run(self._module, self._layers, trial, None).outputs(inputs)

    def layers(self, inputs: Inputs, trial: int | None) -> list[Layer]:
        kept: dict[Any, Array] = {}
        _Run(self._module, self._layers, trial, kept).outputs(inputs)
        return [Layer(_name(node), kept[node], sources) for node, sources in self._layers.items()]


def step_of(program: Any, position: int, values: Array) -> float | None:
    """Returns the size of one 8-bit step of a float output of a quantised program."""
    node = delegation.user_outputs(program)[position]
    if values.dtype.kind != "f":
        return None
    if kind_of(node) == _DEQUANTISE and node.args[5] == torch.int8:
        return float(node.args[1])
    return float(np.ptp(np.append(values[np.isfinite(values)], 0))) / 255 or None


def _rounds(node: Any, *, is_quantised: bool) -> bool:
    if is_quantised:  # an input is rounded before the graph, and in only one way
        return kind_of(node) == _QUANTISE and node.args[0].op != "placeholder"
    schema, value = getattr(node.target, "_schema", None), node.meta.get("val")
    is_new = schema and schema.returns and not schema.returns[0].alias_info
    return bool(is_new) and getattr(value, "dtype", None) in (torch.float32, torch.float16)


def _int16_spread(quantise: Any) -> int:
    """Returns the steps across which a value may lie in TOSA.

    Any operator that is not known may be a table. Where that bends sharply, it errs as if its input had moved.
    """
    beside = [quantise.args[0], *(reader for back in quantise.users for reader in back.users)]
    kinds = [
        kind_of(one).removesuffix("_").removesuffix("_copy") for one in beside if one.op == "call_function"
    ]
    if not (_EXACT | _WIDE_ACCUMULATORS).issuperset(kinds):
        return 2 * rounding.INT16_STEPS
    return _WIDE_ACCUMULATOR_STEPS if _WIDE_ACCUMULATORS.intersection(kinds[:1]) else 1


def _name(node: Any) -> str:
    maker = node.args[0] if kind_of(node) == _QUANTISE else node
    return f"{kind_of(maker)} at {place(maker) or maker.name}"


class _Run(torch.fx.Interpreter):  # type: ignore[misc]
    """In a trial, each value goes to either of the two steps beside it, by chance."""

    def __init__(self, module: Any, layers: Any, trial: int | None, kept: dict[Any, Array] | None) -> None:
        super().__init__(module)
        self._layers, self._trial, self._kept = layers, trial, kept
        self._chance = torch.Generator().manual_seed(trial or 0)

    def outputs(self, inputs: Inputs) -> list[Any]:
        with torch.no_grad():
            return list(pytree.tree_leaves(self.run(*inputs.dense().leaves, enable_io_processing=False)))

    def run_node(self, node: Any) -> Any:
        if node not in self._layers or self._trial is None:
            result = super().run_node(node)
        elif kind_of(node) == _QUANTISE:
            (value, scale, *rest), keywords = self.fetch_args_kwargs_from_env(node)
            steps = _int16_spread(node) if rest[-1] == torch.int16 else 1
            result = node.target(value + self._shift(value) * steps * scale, scale, *rest, **keywords)
        else:
            result = super().run_node(node)
            result = result * (1 + self._shift(result) * 2 * _FLOAT_ULPS * torch.finfo(result.dtype).eps)
        if self._kept is not None and node in self._layers:
            self._kept[node] = result.numpy().copy()
        return result

    def _shift(self, like: Any) -> Any:
        """Gives numbers between -0.5 and 0.5."""
        if self._trial in _TIES:
            return _TIES[self._trial]
        return torch.empty_like(like).uniform_(-0.49, 0.49, generator=self._chance)
