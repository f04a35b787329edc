"""Writes the operators that ExecuTorch's Arm backend lacks, or gets wrong, in terms of those that it gets right.

A rule is given an operator's arguments by name: weights as they are, and activations as shapes alone. It returns
a function of the activations, or None to leave the operator as it is. It is used only if, on noise, it gives
what the operator does.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.nn import functional as F
from torch.utils import _pytree as pytree

from nxlab_export import checks, torch_resizes
from nxlab_export.answer import Made
from nxlab_export.locations import kind_of, place, writes_in_place
from nxlab_export.pytorch_source import Source
from nxlab_export.torch_inputs import as_row
from nxlab_export.torch_resizes import Form

_aten = torch.ops.aten
_CONVOLVES = "nxlab_convolves"  # marks a convolution that has been rewritten


def rewritten(source: Source, made: Made) -> Source:
    """Leaves a model that is already quantised, as it has no scales for new steps."""
    program, rules = source.program, _RULES | ({} if source.precision == "fp32" else _INTEGER_RULES)
    if source.quantised or not any(node.target in rules for node in program.graph.nodes):
        return source
    module, is_changed, dense = program.module(check_guards=False), False, []
    for node in list(module.graph.nodes):
        if node.target not in rules or _gives_indexes(node):
            continue
        named, sources = _arguments(module, node)
        if sources and (form := rules[node.target](named)) and (tried := _tried(module, node, sources, form)):
            where = f"{kind_of(node)} at {place(node) or node.name}"
            print(f"Rewrote {where}")
            dense += [where] * (getattr(form, "func", None) is torch_resizes.mixed)
            _call(module, node, form, sources, copying=tried.is_view and writes_in_place(module.graph))
            is_changed = True
    torch_resizes.warn_of_dense(made, dense)
    if not is_changed:
        return source
    module.graph.eliminate_dead_code(lambda node: node.op != "get_attr")
    module.recompile()
    return replace(source, program=source.example.trace(module))


def _gives_indexes(node: Any) -> bool:
    return any(user.target is operator.getitem and user.args[1] and user.users for user in node.users)


def _value(module: Any, node: Any) -> Any:
    return operator.attrgetter(node.target)(module).detach() if node.op == "get_attr" else node.meta["val"]


def _arguments(module: Any, node: Any) -> tuple[SimpleNamespace, list[Any]]:
    """Gives all the arguments by name, with `self` and `input` as `x`, and the nodes of the activations."""
    named, sources = {}, []
    for position, one in enumerate(node.target._schema.arguments):
        given = (
            node.args[position] if position < len(node.args) else node.kwargs.get(one.name, one.default_value)
        )
        if isinstance(given, torch.fx.Node):
            sources += [given] * (given.op != "get_attr")
            given = _value(module, given)
        named[one.name if position else "x"] = given
    is_plain = sources and isinstance(named["x"], FakeTensor) and named["x"].is_floating_point()
    return SimpleNamespace(node=node, **named), sources if is_plain else []


def _tried(module: Any, node: Any, sources: list[Any], form: Form) -> SimpleNamespace | None:
    """Gives None if the form differs from the operator, and otherwise whether it gives a view of an input."""
    chance = torch.Generator().manual_seed(0)
    noise = {
        one: torch.randn(one.meta["val"].shape, generator=chance).to(one.meta["val"].dtype) for one in sources
    }
    args, kwargs = torch.fx.node.map_arg(
        (node.args, node.kwargs), lambda one: noise[one] if one in noise else _value(module, one)
    )
    results = node.target(*args, **kwargs), form(*map(noise.get, sources))
    firsts = [one[0] if isinstance(one, tuple) else one for one in results]
    right, got = as_row(firsts)
    assert right is not None and got is not None
    most = checks.plain_tolerance(right)["max_error"]
    if right.shape != got.shape or not checks.errors_of(right, got).max(initial=0) <= most:
        return None
    return SimpleNamespace(is_view=any(torch._C._is_alias_of(firsts[1], one) for one in noise.values()))


def _call(module: Any, node: Any, form: Form, sources: list[Any], *, copying: bool) -> None:
    """The tensors that a form holds by keyword become parameters, as the backend folds no others."""
    weights = {}
    for role, values in getattr(form, "keywords", {}).items():
        if values is not None:
            module.register_parameter(name := f"nxlab_{node.name}_{role}", torch.nn.Parameter(values, False))
            with module.graph.inserting_before(node):
                weights[role] = module.graph.get_attr(name)

    def rewritten(*args: Any, **kwargs: Any) -> Any:  # a graph's code calls a function by its name
        made = form(*args, **kwargs)
        # The operator gave a copy, so a later write to its result must not reach its input.
        return pytree.tree_map_only(torch.Tensor, torch.clone, made) if copying else made

    node.meta[_CONVOLVES] = kind_of(node).startswith("conv")
    node.target, node.args, node.kwargs = rewritten, tuple(sources), weights


def _are_weights(*values: Any) -> bool:
    return not any(isinstance(one, FakeTensor) for one in values)


def _pair(value: Any) -> list[int]:
    return [value] * 2 if isinstance(value, int) else (list(value) * 2)[:2]


def _cropped_and_padded(
    x: Any, amounts: list[int], mode: str = "constant", value: float | None = None
) -> Any:
    for dim, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        if min(before, after) < 0:
            x = _aten.slice(x, x.ndim - dim, max(-before, 0), x.shape[-dim] + min(after, 0))
    return F.pad(x, [max(one, 0) for one in amounts], mode, value) if max(amounts) > 0 else x


def _pad(a: Any) -> Form | None:
    if min(a.pad, default=0) >= 0:
        return None
    return lambda x: _cropped_and_padded(x, a.pad, a.mode, a.value)


def _deconvolution(a: Any, *, has_groups: bool = True) -> Form | None:
    """A transposed convolution is a plain one, over the input with zeros between its pixels.

    The backend `has_groups` for one only in float.
    """
    stride, padding, more, dilation = map(_pair, (a.stride, a.padding, a.output_padding, a.dilation))
    if not _are_weights(a.weight, a.bias) or a.x.ndim != 4:
        return None
    (n, c, h, w), kernel = a.x.shape, a.weight.shape[2:]
    if dilation == [1, 1] and all(map(operator.lt, padding, kernel)) and (has_groups or a.groups == 1):
        return None
    weight = a.weight.unflatten(0, (a.groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3).contiguous()
    amounts = []
    for axis in (1, 0):
        edge = dilation[axis] * (kernel[axis] - 1) - padding[axis]
        amounts += [edge, edge + more[axis] - (stride[axis] - 1)]

    def form(x: Any, weight: Any, bias: Any) -> Any:
        if stride != [1, 1]:
            x = F.pad(x.reshape(n * c * h, 1, w, 1), [0, stride[1] - 1, 0, 0, 0, stride[0] - 1])
            x = x.reshape(n, c, h * stride[0], w * stride[1])
        return F.conv2d(_cropped_and_padded(x, amounts), weight, bias, 1, 0, dilation, a.groups)

    return partial(form, weight=weight, bias=a.bias)


def _named_padding(a: Any) -> Form | None:
    """A batch norm is not folded into a convolution whose padding is a word."""
    reach = [
        step * (size - 1) * (a.padding == "same")
        for step, size in zip(_pair(a.dilation), a.weight.shape[2:], strict=True)
    ]

    def form(x: Any, weight: Any, bias: Any) -> Any:
        x = _cropped_and_padded(x, [0, reach[1] % 2, 0, reach[0] % 2])
        return F.conv2d(x, weight, bias, a.stride, [one // 2 for one in reach], a.dilation, a.groups)

    is_needed = _are_weights(a.weight, a.bias) and "batch_norm" in map(kind_of, a.node.users)
    return partial(form, weight=a.weight, bias=a.bias) if is_needed else None


def _batch_norm(a: Any) -> Form | None:
    """One that the tools do not fold into a convolution is itself a depthwise one."""
    maker = a.node.args[0]
    is_grouped = kind_of(maker) == "conv_transpose2d" and maker.args[6:7] not in ((), (1,))
    is_folded = (kind_of(maker).startswith("conv") or maker.meta.get(_CONVOLVES)) and len(maker.users) == 1
    if (is_folded and not is_grouped) or a.training or a.x.ndim != 4:
        return None
    if not _are_weights(a.weight, a.bias, a.running_mean, a.running_var):
        return None
    gain = (a.running_var + a.eps).rsqrt() * (1 if a.weight is None else a.weight)
    bias = (0 if a.bias is None else a.bias) - a.running_mean * gain

    def form(x: Any, weight: Any, bias: Any) -> Any:
        return F.conv2d(x, weight, bias, groups=len(gain))

    return partial(form, weight=gain.reshape(-1, 1, 1, 1), bias=bias)


def _without_unread_edge(a: Any) -> Form | None:
    """With ceil_mode, the backend does not cut off what lies beyond the last window, as TOSA needs."""
    settings = map(_pair, (a.kernel_size, a.stride or a.kernel_size, a.padding))
    sizes = zip(a.x.shape[-2:], a.node.meta["val"].shape[-2:], *settings, strict=True)
    down, across = (
        min((new - 1) * stride + kernel - pad - old, 0) for old, new, kernel, stride, pad in sizes
    )
    if not a.ceil_mode or not (down or across):
        return None
    pool, rest, named = a.node.target, a.node.args[1:], a.node.kwargs
    return lambda x: pool(_cropped_and_padded(x, [0, across, 0, down]), *rest, **named)


def _max_pool(a: Any) -> Form | None:
    """A dilated one takes the largest of each window's taps, along one axis and then the other."""
    settings = list(map(_pair, (a.kernel_size, a.stride or a.kernel_size, a.padding, a.dilation)))
    if settings[3] == [1, 1]:
        return _without_unread_edge(a)
    size = F.max_pool2d(torch.empty(a.x.shape, device="meta"), *settings, a.ceil_mode).shape[-2:]
    axes = []
    for dim, count, kernel, stride, padding, dilation in zip((-2, -1), size, *settings, strict=True):
        windows = [[at * stride - padding + tap * dilation for tap in range(kernel)] for at in range(count)]
        windows = [[at for at in window if 0 <= at < a.x.shape[dim]] for window in windows]
        if not all(windows):
            return None
        axes.append((dim, windows))
    return lambda x: _largest(x, axes)


def _adaptive_max_pool(a: Any) -> Form:
    olds, news = a.x.shape[-2:], _pair(a.output_size)
    if not any(map(operator.mod, olds, news)):
        return lambda x: (F.max_pool2d(x, list(map(operator.floordiv, olds, news))), None)
    axes = [
        (dim, [list(range(at * old // new, -(-(at + 1) * old // new))) for at in range(new)])
        for dim, old, new in zip((-2, -1), olds, news, strict=True)
    ]
    return lambda x: (_largest(x, axes), None)


def _largest(x: Any, axes: list[tuple[int, list[list[int]]]]) -> Any:
    """A window that is short of taps repeats its last."""
    for dim, windows in axes:
        taps = range(max(map(len, windows)))
        x, *others = (
            torch_resizes.picked(x, dim, [one[min(tap, len(one) - 1)] for one in windows]) for tap in taps
        )
        for other in others:
            x = torch.maximum(x, other)
    return x


def _roll(a: Any) -> Form | None:
    def form(x: Any) -> Any:
        for shift, dim in zip(a.shifts, a.dims, strict=True):
            x = torch_resizes.picked(x, dim, [(at - shift) % x.shape[dim] for at in range(x.shape[dim])])
        return x

    return form if a.dims else None


def _softplus(x: Any, beta: float = 1) -> Any:
    """No step's range is much wider than the result's, as that of exp(x) would be."""
    curve = torch.log1p(torch.exp(x.abs() * -beta))
    return x.relu() + (curve if beta == 1 else curve * (1 / beta))


def _instance_norm(a: Any) -> Form | None:
    if not a.use_input_stats or not _are_weights(a.weight, a.bias):
        return None
    return lambda x: F.group_norm(x, x.shape[1], a.weight, a.bias, a.eps)


def _rms_norm(a: Any) -> Form | None:
    dims, eps = list(range(-len(a.normalized_shape), 0)), torch.finfo().eps if a.eps is None else a.eps

    def form(x: Any) -> Any:
        x = x * ((x * x).mean(dims, keepdim=True) + eps).rsqrt()
        return x if a.weight is None else x * a.weight

    return form if _are_weights(a.weight) else None


_RULES: dict[Any, Callable[[Any], Form | None]] = {
    **torch_resizes.RULES,
    _aten.pad.default: _pad,
    _aten.conv_transpose2d.input: _deconvolution,
    _aten.conv2d.padding: _named_padding,
    _aten.batch_norm.default: _batch_norm,
    _aten.max_pool2d.default: _max_pool,
    _aten.avg_pool2d.default: _without_unread_edge,
    _aten.adaptive_max_pool2d.default: _adaptive_max_pool,
    _aten.roll.default: _roll,
    _aten.instance_norm.default: _instance_norm,
}
# Arm's quantiser passes these over, so they would stay float.
_INTEGER_RULES: dict[Any, Callable[[Any], Form | None]] = {
    _aten.softplus.default: lambda a: (
        (lambda x: _softplus(x, a.beta)) if a.beta > 0 and a.threshold >= 10 else None
    ),
    _aten.conv_transpose2d.input: partial(_deconvolution, has_groups=False),
    _aten.mish.default: lambda a: lambda x: x * _softplus(x).tanh(),
    _aten.rms_norm.default: _rms_norm,
    _aten.lerp.Scalar: lambda a: (
        None if _are_weights(a.end) else lambda x, end: x * (1 - a.weight) + end * a.weight
    ),
    _aten.clamp_min.default: lambda a: lambda x: x.clamp(min=a.min),
    _aten.clamp_max.default: lambda a: lambda x: x.clamp(max=a.max),
    _aten.expand_as.default: lambda a: lambda x, *_: x.expand(a.other.shape),
}
