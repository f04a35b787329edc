"""Gives a model that was trained with fake quantisation the quantise and dequantise operators of its own scales."""

import importlib
import operator
from typing import Any

import torch
from torch.ao import quantization as eager
from torch.nn.utils import parametrize

from nxlab_export.failures import bad_model
from nxlab_export.locations import kind_of
from nxlab_export.torch_inputs import Inputs

_WEIGHTED = {"conv1d", "conv2d", "conv3d", "conv_transpose2d", "linear"}
# Eager quantisation observes nothing after these, as their results keep the scale of their input.
_KEEPING = {
    *("relu", "relu_", "relu6", "hardtanh", "hardtanh_", "clamp", "dropout", "pad", "mean"),
    *("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "upsample_nearest2d", "upsample_bilinear2d"),
    *(
        "flatten",
        "view",
        "reshape",
        "permute",
        "transpose",
        "squeeze",
        "unsqueeze",
        "contiguous",
        "slice",
        "select",
    ),
    *("pixel_shuffle", "pixel_unshuffle"),
}
_INT32 = torch.iinfo(torch.int32)


def freeze(module: Any, entry: str) -> None:
    """Stops the scales from following the inputs, which they do even in evaluation."""
    for path, one in module.named_modules():
        if hasattr(one, "_packed_params") or isinstance(one, torch.ao.nn.quantized.Quantize):
            raise bad_model(
                f"{path} in {entry} was converted for PyTorch's own CPU kernels, which cannot be traced."
                " Return the model as it was before convert(): nxlab keeps the scales of prepare_qat(). If it was"
                " quantised after training, return the float model."
            )
        if _is_fake(one):
            seen = getattr(one.activation_post_process, "min_val", None)
            is_unset = (
                seen is not None and not (seen.numel() and seen.isfinite().all()) and (one.scale == 1).all()
            )
            one.disable_observer()
            if is_unset and any(one.fake_quant_enabled):
                one.register_forward_pre_hook(lambda *_, path=path: _refuse_untrained(path, entry))
    if _is_prepared(module):
        from torchao.quantization.pt2e import move_exported_model_to_eval

        move_exported_model_to_eval(module)


def _refuse_untrained(path: str, entry: str) -> None:
    raise bad_model(
        f"{path} in {entry} has no scale yet. Train the prepared model, or load its weights into it."
    )


def traced(module: Any, example: Inputs) -> Any:
    """Traces a model that has no fake quantisation as it is."""
    if _is_prepared(module):
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

        return example.trace(convert_pt2e(module))
    if not any(map(_is_fake, module.modules())):
        return example.trace(module)
    importlib.import_module("torch.ao.quantization.fx._decomposed")  # registers the operators
    module = example.trace(_replaced(module)).module(check_guards=False)
    for node in list(module.graph.nodes):
        if _rounds_weights(node):
            args = torch.fx.node.map_arg(node.args, lambda one: _constant(module, one))
            node.replace_all_uses_with(_held(module, node, "integers", node.target(*args)))
        elif _lacks_scale(node):
            _round_for(list(node.users), node, node.args[0].args[1:])
        elif kind_of(node) == "cat" and list(map(kind_of, node.users)) == ["quantize_per_tensor"]:
            # The backend joins integers as they are, so all need the scale of the result.
            scaling = next(iter(node.users)).args[1:]
            for source in (one for one in node.all_input_nodes if one.args[1:] != scaling):
                _round_for([node], source, scaling)
    return _retraced(module, example)


def with_integer_biases(program: Any, example: Inputs) -> Any:
    """Many recipes leave a bias in float, and Arm's backend then leaves its whole layer on the CPU."""
    if not any(kind_of(node).startswith("dequantize_") for node in program.graph.nodes):
        return program
    module = program.module(check_guards=False)
    lacking = list(filter(_lacks_bias, module.graph.nodes))
    for node in lacking:
        _quantise_bias(module, node)
    return _retraced(module, example) if lacking else program


def _retraced(module: Any, example: Inputs) -> Any:
    module.graph.eliminate_dead_code()
    module.recompile()
    return example.trace(module)


def _is_fake(module: Any) -> bool:
    """PyTorch and torchao each have their own classes for it."""
    return hasattr(module, "fake_quant_enabled") and hasattr(module, "activation_post_process")


def _is_prepared(module: Any) -> bool:
    fakes = [one for one in module.modules() if _is_fake(one)]
    return isinstance(module, torch.fx.GraphModule) and any(
        not isinstance(one, eager.FakeQuantizeBase) for one in fakes
    )


class _Rounding(torch.nn.Module):  # type: ignore[misc]
    """Rounds as a fake quantiser does. TOSA is signed, so an unsigned one's integers are shifted."""

    def __init__(self, fake: Any) -> None:
        super().__init__()
        least, most = fake.activation_post_process.quant_min, fake.activation_post_process.quant_max
        self._dtype = torch.int8 if most - least < 2**8 else torch.int16
        ends = torch.iinfo(self._dtype)
        shift = ends.min if most > ends.max or least == 0 else 0
        self._ends, self._own = (ends.min, ends.max), (least + shift, most + shift)
        self._axis = fake.ch_axis if "per_channel" in str(fake.qscheme) else None
        self.register_buffer("scales", fake.scale.detach().clone())
        self.register_buffer("zero_points", fake.zero_point.detach().float().round().long() + shift)
        self._scaling = float(self.scales[0]), int(self.zero_points[0])

    def forward(self, x: Any) -> Any:
        ops = torch.ops.quantized_decomposed
        if self._axis is not None:
            rest = self.scales, self.zero_points, self._axis, *self._own, self._dtype
            return ops.dequantize_per_channel(ops.quantize_per_channel(x, *rest), *rest)
        is_weight = isinstance(x, torch.nn.Parameter)
        scaling = *self._scaling, *(self._own if is_weight else self._ends), self._dtype
        x = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *scaling), *scaling)
        if is_weight or self._own == self._ends:
            return x
        # The backend always uses all of a type's bits, so a narrower range needs a step of its own.
        x = x.clamp(*((end - self._scaling[1]) * self._scaling[0] for end in self._own))
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *scaling), *scaling)


def _replaced(module: Any) -> Any:
    if _is_fake(module):
        return _Rounding(module) if any(module.fake_quant_enabled) else torch.nn.Identity()
    for name, child in list(module._modules.items()):
        if child is not None:
            setattr(module, name, _replaced(child))
    if not (hasattr(module, "weight_fake_quant") and hasattr(module, "bn")):
        return module
    # Training rounded the weights as they are once the batch norm is folded into them.
    plain = module.to_float()
    weighted = plain[0] if isinstance(plain, torch.nn.Sequential) else plain
    parametrize.register_parametrization(weighted, "weight", module.weight_fake_quant, unsafe=True)
    if after := getattr(module, "activation_post_process", None):
        plain.register_forward_hook(lambda _, __, result: after(result))
    return plain


def _is_constant(node: Any) -> bool:
    return bool(node.op == "get_attr")


def _rounds_weights(node: Any) -> bool:
    return kind_of(node).startswith("quantize_per_") and all(map(_is_constant, node.all_input_nodes))


def _lacks_scale(node: Any) -> bool:
    is_fed = kind_of(node) in _KEEPING and kind_of(node.args[0]) == "dequantize_per_tensor"
    return is_fed and any(kind_of(user) != "quantize_per_tensor" for user in node.users)


def _lacks_bias(node: Any) -> bool:
    if kind_of(node) not in _WEIGHTED or len(node.args) < 3 or node.args[2] is None:
        return False
    x, weight, bias = node.args[:3]
    return (
        kind_of(x) == "dequantize_per_tensor"
        and kind_of(weight).startswith("dequantize_")
        and _is_constant(bias)
    )


def _constant(module: Any, node: Any) -> Any:
    return operator.attrgetter(node.target)(module).detach() if isinstance(node, torch.fx.Node) else node


def _held(module: Any, node: Any, role: str, values: Any) -> Any:
    module.register_buffer(name := f"nxlab_{node.name}_{role}", values)
    with node.graph.inserting_before(node):
        return node.graph.get_attr(name)


def _round_for(users: list[Any], node: Any, scaling: tuple[Any, ...]) -> None:
    ops = torch.ops.quantized_decomposed
    with node.graph.inserting_before(node.next):
        integers = node.graph.call_function(ops.quantize_per_tensor.default, (node, *scaling))
        rounded = node.graph.call_function(ops.dequantize_per_tensor.default, (integers, *scaling))
    for user in users:
        user.replace_input_with(node, rounded)


def _quantise_bias(module: Any, node: Any) -> None:
    """A bias is added to the sum of the products, so its scale is theirs."""
    ops, (x, weight, bias) = torch.ops.quantized_decomposed, node.args[:3]
    scale = x.args[1] * torch.as_tensor(_constant(module, weight.args[1]))
    exact = (_constant(module, bias).double() / scale).round()
    if exact.abs().max() > _INT32.max:
        return  # it stays float, and a warning names it
    integers, ends = _held(module, node, "bias", exact.int()), (_INT32.min, _INT32.max, torch.int32)
    args: tuple[Any, ...]
    if kind_of(weight) == "dequantize_per_channel":
        zeros = _held(module, node, "zero_points", torch.zeros_like(exact, dtype=torch.int64))
        target, args = (
            ops.dequantize_per_channel,
            (integers, _held(module, node, "scales", scale), zeros, 0, *ends),
        )
    else:
        target, args = ops.dequantize_per_tensor, (integers, float(scale), 0, *ends)
    with node.graph.inserting_before(node):
        node.update_arg(2, node.graph.call_function(target.default, args))
