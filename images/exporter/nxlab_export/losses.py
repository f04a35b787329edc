"""Where a quantised model loses accuracy: runs it with no layer quantised, and then with one at a time."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from nxlab_export.locations import place
from nxlab_export.torch_inputs import Inputs
from nxlab_export.widths import INT16_EPSILON

_TRIED = 32  # layers, the noisiest first: each costs a run of the model for every sample
_TRIAL_SAMPLES = 2
_NAMED = 5
_TOO_WIDE = 8  # times the data's range, which is three bits lost
_TOO_NARROW = 0.05  # of the values are clipped


@dataclass
class _Seen:
    """What passed through one quantise operator."""

    signal: float = 0.0
    noise: float = 0.0
    values: int = 0
    clipped: int = 0
    low: float = math.inf
    high: float = -math.inf

    @property
    def noise_ratio(self) -> float:
        return self.noise / self.signal if self.signal else 0.0


class Survey:
    def __init__(self, module: Any, samples: Sequence[Inputs], names: Sequence[str]) -> None:
        """`module` is from convert_pt2e with fold_quantize=False. `names` are those of its inputs."""
        self._module, self._samples = module, samples
        self._inputs = dict(zip(module.graph.find_nodes(op="placeholder"), names, strict=True))
        self._layers: dict[Any, str] = {}
        for node in filter(_quantises, module.graph.nodes):
            self._layers[node] = self._layer_of(node)
        self._seen: dict[Any, _Seen] = defaultdict(_Seen)
        self._exact = [_Run(module, (), self._seen).outputs(sample) for sample in samples][:_TRIAL_SAMPLES]
        rounded = _Run(module, self._layers).outputs(samples[0])
        cosines = [
            torch.cosine_similarity(a, b, 0, 1e-30) for a, b in zip(self._exact[0], rounded, strict=True)
        ]
        self.cosine = float(min(cosines, default=1))

    def worst_layers(self, cures: Mapping[str, list[str]]) -> list[dict[str, Any]]:
        """`cures` has the layers to widen for each value to keep 16 bits, by its node's name."""
        groups: dict[str, list[Any]] = defaultdict(list)
        for node, layer in self._layers.items():
            groups[layer].append(node)
        ratios = {
            layer: max(self._seen[node].noise_ratio for node in nodes) for layer, nodes in groups.items()
        }
        tried = sorted(groups, key=lambda layer: -ratios[layer])[:_TRIED]
        errors = {
            layer: error for layer in tried if math.isfinite(error := self._error(groups[layer])) and error
        }
        return [
            {
                "layer": layer,
                "share": errors[layer] / sum(errors.values()),
                "sqnr_db": round(-10 * math.log10(ratios[layer]), 1)
                if 0 < ratios[layer] < math.inf
                else None,
                "clipped": max(
                    self._seen[one].clipped / max(self._seen[one].values, 1) for one in groups[layer]
                ),
                "widen": list(
                    dict.fromkeys(name for one in groups[layer] for name in cures.get(one.args[0].name, ()))
                ),
            }
            for layer in sorted(errors, key=lambda layer: -errors[layer])[:_NAMED]
        ]

    def misfits(self, data: str) -> Iterator[str]:
        """For each input whose calibrated range is far from the samples'."""
        for placeholder, name in self._inputs.items():
            for node in [user for user in placeholder.users if user in self._layers][:1]:
                seen, (low, high) = self._seen[node], _range(node)
                said = (
                    f"gives {name} the range {low:.3g} to {high:.3g}, but in {data} it runs from"
                    f" {seen.low:.3g} to {seen.high:.3g}"
                )
                # A range always holds zero, and a symmetric one holds both signs.
                span = max(seen.high, 0) - min(seen.low, 0)
                room = (high - low) / (2 if node.args[5] == torch.int16 else 1)
                if seen.clipped > _TOO_NARROW * seen.values:
                    yield f"{said}, so {100 * seen.clipped / seen.values:.0f} % of its values are clipped."
                # The least scale gives a small input, such as motion, more room than its calibration asked for.
                elif seen.high > seen.low and room > _TOO_WIDE * span and not _is_least(node):
                    used, steps = round(span / node.args[1]) + 1, node.args[4] - node.args[3] + 1
                    yield f"{said}, which uses {used} of its {steps} levels."

    def _error(self, nodes: Collection[Any]) -> float:
        """The outputs' squared error as a share of their energy, so that each output counts alike."""
        run = _Run(self._module, set(nodes))
        return sum(
            float((exact - got).square().sum() / exact.square().sum().clamp(min=1e-30))
            for sample, outputs in zip(self._samples, self._exact, strict=False)
            for exact, got in zip(outputs, run.outputs(sample), strict=True)
        )

    def _layer_of(self, node: Any) -> str:
        """Weights count with the layer that uses them, and a reshaped value with the layer that made it."""
        made_by = node.args[0]
        if made_by in self._inputs:
            return f"the input {self._inputs[made_by]}"
        if _dequantises(made_by) and made_by.args[0] in self._layers:  # only its width changes
            return self._layers[made_by.args[0]]
        if made_by.op == "get_attr":
            made_by = next((user for back in node.users for user in back.users), made_by)
        else:
            for source in made_by.all_input_nodes:
                if (
                    _dequantises(source)
                    and source.args[1:] == node.args[1:]
                    and source.args[0] in self._layers
                ):
                    return self._layers[source.args[0]]
            if len(fused := made_by.all_input_nodes) == 1 and any(
                map(_dequantises, fused[0].all_input_nodes)
            ):
                made_by = fused[0]  # a convolution and its ReLU are rounded once
        return place(made_by) or str(made_by.name)


class _Run(torch.fx.Interpreter):  # type: ignore[misc]
    """Only the quantise operators in `active` round. The others pass their values on, noted in `seen`."""

    def __init__(self, module: Any, active: Collection[Any], seen: dict[Any, _Seen] | None = None) -> None:
        super().__init__(module)
        self._active, self._seen = active, seen

    def outputs(self, sample: Inputs) -> list[Any]:
        with torch.no_grad():
            results = pytree.tree_leaves(self.run(*sample.dense().leaves, enable_io_processing=False))
        return [one.double().flatten() for one in results if isinstance(one, torch.Tensor)]

    def run_node(self, node: Any) -> Any:
        if _dequantises(node) and _quantises(node.args[0]) and node.args[0] not in self._active:
            return self.env[node.args[0]]
        if not _quantises(node) or node in self._active:
            return super().run_node(node)
        value = self.env[node.args[0]]
        if (
            self._seen is not None
            and value.numel()
            and (back := next(filter(_dequantises, node.users), None))
        ):
            arguments = torch.fx.node.map_arg(node.args[1:], self.env.__getitem__)
            rounded = back.target(super().run_node(node), *arguments)
            seen = self._seen[node]
            seen.signal += float(value.double().square().sum())
            seen.noise += float((value - rounded).double().square().sum())
            seen.low, seen.high = min(seen.low, float(value.min())), max(seen.high, float(value.max()))
            seen.values += value.numel()
            if isinstance(node.args[1], float):
                seen.clipped += int(((value - rounded).abs() > node.args[1]).sum())
        return value


def _is_least(node: Any) -> bool:
    return node.args[5] == torch.int16 and bool(node.args[1] <= INT16_EPSILON)


def _range(node: Any) -> tuple[float, float]:
    scale, zero_point, least, most = node.args[1:5]
    return (least - zero_point) * scale, (most - zero_point) * scale


def _quantises(node: Any) -> bool:
    return str(node.target).startswith("quantized_decomposed.quantize_")


def _dequantises(node: Any) -> bool:
    return str(node.target).startswith("quantized_decomposed.dequantize_")
