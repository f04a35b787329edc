"""Writes a plan as a model.py, or as the .onnx that PyTorch makes of that."""

import contextlib
import io
import random
from pathlib import Path
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.utils._python_dispatch import TorchDispatchMode

from generated.plans import Array, Plan, Shape, is_fit, on_levels, samples_of
from generated.torch_blocks import Draw

_MODEL = """import zlib

import torch
from torch import nn
from torch.nn import functional as F


class Net(nn.Module):
    def __init__(self):
        super().__init__(){members}

    def forward(self, {takes}):{lines}
        return {gives}


def build():
    net = Net()
    for name, values in net.state_dict().items():
        torch.manual_seed(zlib.crc32(name.encode()))
        if values.ndim > 1:
            values.normal_(0, values[0].numel() ** -0.5)
        elif values.is_floating_point():
            values.uniform_(*(-0.5, 0.5) if name.endswith(("bias", "mean")) else (0.3, 1.2))
    return net.eval(), tuple(torch.rand(shape){layout} for shape in {shapes})
"""
_INDENT = "\n        "
_MOST_DRAWS = 200
_aten = torch.ops.aten
# An integer graph rounds the inner steps of these too.
_STEPS = get_decompositions([_aten._softmax, _aten.native_layer_norm, _aten.native_group_norm, _aten.mish])
_STEPS |= get_decompositions([_aten.native_batch_norm, _aten.linalg_vector_norm, _aten.softplus])


class PyTorchNetwork:
    entry = "model.py"

    def __init__(self, plan: Plan, folder: Path) -> None:
        self._plan, self._path = plan, folder / self.entry
        self._draws: list[Draw] = []
        self.shapes = [plan.shape]
        for block in plan.blocks:
            chance = random.Random(block.seed)
            for _ in range(_MOST_DRAWS):
                if shape := self._tried(Draw(block, chance, self.shapes[-1])):
                    self.shapes.append(shape)
                    break
            else:
                raise LookupError(f"No {block.family} fits {self.shapes[-1]}.")
        self._write()

    def _tried(self, draw: Draw) -> Shape | None:
        """Keeps a block that the framework takes, and gives the shape that it makes."""
        self._compose([*self._draws, draw])
        with contextlib.suppress(RuntimeError, ValueError, AssertionError):
            self._built()
            last = self._run(samples_of(self.inputs)[0])[0]
            if is_fit(last) and self._is_writable():
                self._draws.append(draw)
                return tuple(last.transpose(0, 3, 1, 2).shape if self._is_permuted else last.shape)
        return None

    @property
    def _is_permuted(self) -> bool:
        """ONNX has no memory formats, so an NHWC model transposes, as one from TensorFlow does."""
        return self._plan.is_turned and self._plan.route == "onnx"

    def _compose(self, draws: list[Draw]) -> None:
        (n, c, h, w), lines = self._plan.shape, [line for draw in draws for line in draw.lines]
        if self._is_permuted:
            lines = ["x = x.permute(0, 3, 1, 2)", *lines, "x = x.permute(0, 2, 3, 1)"]
        self.inputs = [(n, h, w, c) if self._is_permuted else self._plan.shape]
        self.inputs += [shape for draw, shape in zip(draws, self.shapes, strict=False) for _ in draw.takes]
        is_strided = self._plan.is_turned and not self._is_permuted
        self.listing = _MODEL.format(
            members="".join(f"{_INDENT}self.{k} = {v}" for draw in draws for k, v in draw.members.items()),
            takes=", ".join(["x", *(name for draw in draws for name in draw.takes)]),
            lines="".join(_INDENT + line for line in lines),
            gives=", ".join(["x", *(name for draw in draws for name in draw.gives)]),
            layout=".to(memory_format=torch.channels_last)" * is_strided,
            shapes=self.inputs,
        )

    def _built(self) -> None:
        names: dict[str, Any] = {}
        exec(self.listing, names)
        self._net, self._example = names["build"]()

    def _run(self, inputs: list[Array]) -> list[Array]:
        with torch.no_grad():
            made = self._net(*map(torch.from_numpy, inputs))
        return [one.numpy() for one in (made if isinstance(made, tuple) else (made,))]

    def _is_writable(self) -> bool:
        return True

    def _write(self) -> None:
        self._path.write_text(self.listing)

    def outputs(self, inputs: list[Array]) -> list[Array]:
        return self._run(inputs)

    def rounded(self, inputs: list[Array], levels: int) -> list[Array]:
        for values in self._net.parameters():
            values.data = torch.from_numpy(on_levels(values.data.numpy(), 255 if values.ndim > 1 else levels))
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), _Rounding(levels):
            made = self._run([on_levels(one, levels) for one in inputs])
        self._built()
        return made


class OnnxNetwork(PyTorchNetwork):
    entry = "model.onnx"

    def _is_writable(self) -> bool:
        import onnxruntime

        file = io.BytesIO()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            torch.onnx.export(self._net, self._example, file, dynamo=False, opset_version=self._plan.opset)
            self._content, self._session = (
                file.getvalue(),
                onnxruntime.InferenceSession(file.getvalue(), options),
            )
            inputs = samples_of(self.inputs)[0]
            return [one.shape for one in self.outputs(inputs)] == [one.shape for one in self._run(inputs)]
        except Exception:  # the errors of these two have no common class
            return False

    def _write(self) -> None:
        self._path.write_bytes(self._content)

    def outputs(self, inputs: list[Array]) -> list[Array]:
        names = [one.name for one in self._session.get_inputs()]
        return list(self._session.run(None, dict(zip(names, inputs, strict=True))))


class _Rounding(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, levels: int) -> None:
        super().__init__()
        self._levels = levels

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator in _STEPS:
            with self:
                return _STEPS[operator](*args, **kwargs or {})
        made = operator(*args, **kwargs or {})
        if isinstance(made, torch.Tensor) and made.is_floating_point() and not operator.is_view:
            made.copy_(torch.from_numpy(on_levels(made.numpy(), self._levels)))
        return made
