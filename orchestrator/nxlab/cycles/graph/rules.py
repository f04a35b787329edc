"""Finds what in a graph suits NX badly, and words the edit to try. The limits are Arm's rules of thumb."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from nxlab.cycles.graph.operators import CONVOLUTIONS, ELEMENT_WISE, Graph, Node
from nxlab.documents.results import AdviceRule
from nxlab.limits import in_units
from nxlab.report import layer_wording, wording

_TO_CHANNELS_LAST, _TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_CHANNEL_MULTIPLES = ((8, 8), (4, 16), (2, 32), (1, 64))  # by the least kernel area
_IMAGE_CHANNELS = 4
_LEAST_DEPTHWISE_CHANNELS = 4
_MAX_SKIP_BYTES = 128 * 1024
# Flattening before a linear layer takes a transpose too, which is rarely worth an edit.
_LEAST_INNER_TRANSPOSE_SHARE = 0.1
_WEIGHTED = CONVOLUTIONS | {"MatMul"}
_SAME_VALUES = ELEMENT_WISE | {"Reshape", "Transpose"}
_MIXING = _WEIGHTED - {"DepthwiseConv2D"}  # their outputs have channels of their own

Cost = Callable[[Collection[int]], float]  # what making these values takes, in any one unit


@dataclass(frozen=True)
class RuleMatch:
    rule: AdviceRule
    nodes: Sequence[Node]  # those whose cycles are at stake
    message: str
    least_share: float = 0.0  # of the measured cycles; above 0, it takes a measurement


def find(graph: Graph, measured: Cost | None = None) -> list[RuleMatch]:
    """`measured` gives cycles, where there are any."""
    return [
        *_floats(graph),
        *_transposes(graph),
        *_channels(graph, measured),
        *_depthwise(graph),
        *_skips(graph),
    ]


def off_nx(nodes: Sequence[Node]) -> RuleMatch:
    message = (
        f"{_listed(nodes)} ran outside NX, so the time is in the latency and not in the cycles. Try another"
        " operator or shape here, or move this step into a shader of your own."
    )
    return RuleMatch("off-nx", nodes, message)


def _listed(nodes: Sequence[Node]) -> str:
    kinds = list(dict.fromkeys(node.kind for node in nodes))
    names = ", ".join(kinds[:3]) + (" and others" if kinds[3:] else "")
    return f"{wording.count(len(nodes), 'operator')} ({names})"


def _floats(graph: Graph) -> Iterator[RuleMatch]:
    # A reshape moves no data, and the list of operators off NX leaves it out too.
    if not (
        floats := [node for node in graph.nodes.values() if graph.is_float(node) and node.kind != "Reshape"]
    ):
        return
    partly = any(not graph.is_float(node) for node in graph.nodes.values() if node.kind in _WEIGHTED)
    edit = (
        "Try operators here that can be quantised."
        if partly
        else "Try --precision int8, or quantise the model before it is converted."
    )
    message = (
        f"NX runs integer operators, and {_listed(floats)} {'are' if floats[1:] else 'is'} float. {edit}"
    )
    yield RuleMatch("float-operator", floats, message)


def _transposes(graph: Graph) -> Iterator[RuleMatch]:
    # What is laid out as the model's inputs or outputs are: only element-wise operators lie between.
    near_input, near_output = set(graph.inputs), set(graph.outputs)
    keeps_layout = ELEMENT_WISE | {"Concat", "Pad", "Slice"}
    for node in graph.nodes.values():
        if node.kind in keeps_layout and near_input.issuperset(node.inputs):
            near_input.add(node.id)
    for node in reversed(graph.nodes.values()):
        if node.kind in keeps_layout and node.id in near_output:
            near_output.update(node.inputs)
    # After a reshape, as in a pixel shuffle, the output is computed in NCHW whatever its layout.
    if any(node.kind == "Reshape" and node.id in near_output for node in graph.nodes.values()):
        near_output.clear()
    outer, inner = [], []
    for node in graph.nodes.values():
        order = graph.attribute(node, 0) if node.kind == "Transpose" and node.inputs else None
        if (order == _TO_CHANNELS_LAST and node.inputs[0] in near_input) or (
            order == _TO_CHANNELS_FIRST and node.id in near_output
        ):
            outer.append(node)
        elif order in (_TO_CHANNELS_LAST, _TO_CHANNELS_FIRST):
            inner.append(node)
    if outer and any(node.kind in CONVOLUTIONS for node in graph.nodes.values()):
        message = (
            f"The model's inputs or outputs are NCHW and NX works in NHWC, which takes"
            f" {wording.count(len(outer), 'transpose')}. Try channels-last: in PyTorch, apply"
            " .to(memory_format=torch.channels_last) to the model and its example inputs."
        )
        yield RuleMatch("layout-transpose", outer, message)
    if inner:
        message = (
            f"The layout changes inside the model, which takes {wording.count(len(inner), 'transpose')}."
            " Try it without the permute, view, flatten or pixel shuffle that causes it."
        )
        yield RuleMatch("layout-transpose", inner, message, _LEAST_INNER_TRANSPOSE_SHARE)


def _channels(graph: Graph, measured: Cost | None) -> Iterator[RuleMatch]:
    """Finds convolutions whose input channels do not fill NX. The multiple that does falls as the kernel grows."""
    learnt: set[int] = set()
    users: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes.values():
        for value in node.inputs:
            users[value].append(node)
    for node in graph.nodes.values():
        after_weights = not learnt.isdisjoint(node.inputs)
        if after_weights or node.kind in _WEIGHTED:
            learnt.add(node.id)
        if node.kind != "Conv2D" or not (weights := graph.weights(node)):
            continue
        channels, area = weights[-1], math.prod(weights[1:-1])
        multiple = next(multiple for least, multiple in _CHANNEL_MULTIPLES if area >= least)
        # An image's own channels are not the author's to choose.
        if channels % multiple and (after_weights or channels > _IMAGE_CHANNELS):
            below = channels - channels % multiple
            widened, growth = _sharing_channels(graph, users, node), (below + multiple) / channels - 1
            # Even if this layer came to cost nothing, the others must not gain more than that.
            is_worth_widening = all(
                growth * cost(widened) <= cost([node.id])
                for cost in (lambda values: _work(graph, values), measured)
                if cost
            )
            counts = [below, below + multiple if is_worth_widening else 0]
            if not (choices := " or ".join(str(count) for count in counts if count)):
                continue
            message = (
                f"A {layer_wording.dimensions(weights[1:-1])} convolution fills NX with input channels in multiples"
                f" of {multiple}, and this one has {channels}. Try {choices} channels"
                f" {'out of the layer before it' if after_weights else 'in its input'}."
            )
            yield RuleMatch("channel-count", [node], message)


def _sharing_channels(graph: Graph, users: dict[int, list[Node]], convolution: Node) -> set[int]:
    """Finds the values whose making takes more work if the convolution is given more input channels."""
    wider, waiting, found = set[int](), list(convolution.inputs), set[int]()
    while waiting:
        if (value := waiting.pop()) in wider:
            continue
        wider.add(value)
        if (maker := graph.nodes.get(value)) and maker.kind not in _MIXING:
            waiting += maker.inputs
        found.update(user.id for user in users[value])
        waiting += (user.id for user in users[value] if user.kind not in _MIXING)
    return (found | wider) - {convolution.id}


def _work(graph: Graph, values: Collection[int]) -> float:
    """Counts multiply-accumulates, or elements where there are none. A size that is unknown may be any."""
    total = 0.0
    for value in values:
        macs, shape = graph.macs(graph.nodes[value]) if value in graph.nodes else 0, graph.tensor(value).shape
        if macs is None or shape is None:
            return math.nan
        total += macs or math.prod(shape)
    return total


def _depthwise(graph: Graph) -> Iterator[RuleMatch]:
    for node in graph.nodes.values():
        weights = graph.weights(node) if node.kind == "DepthwiseConv2D" else None
        if weights and weights[2] < _LEAST_DEPTHWISE_CHANNELS:
            message = (
                f"A depthwise convolution of {wording.count(weights[2], 'channel')} is too narrow to fill NX,"
                f" which takes {_LEAST_DEPTHWISE_CHANNELS} or more. Try a plain convolution (groups=1)."
            )
            yield RuleMatch("narrow-depthwise", [node], message)


def _skips(graph: Graph) -> Iterator[RuleMatch]:
    """A skip connection is a tensor that is joined with what convolutions have since made of it."""
    bit = {value: 1 << n for n, value in enumerate([*graph.inputs, *graph.nodes])}
    # Sets of values, as bits: those that each value comes from, and those that reach it through weights.
    sources: dict[int, int] = defaultdict(int, bit)
    convolved: dict[int, int] = defaultdict(int)
    for node in graph.nodes.values():
        for value in node.inputs:
            sources[node.id] |= sources[value]
            convolved[node.id] |= sources[value] if node.kind in _WEIGHTED else convolved[value]
        if len(set(node.inputs)) > 1 and (node.kind == "Concat" or node.kind in ELEMENT_WISE):
            yield from _skip_into(graph, node, lambda one, other: bool(convolved[other] & bit[one]))


def _skip_into(
    graph: Graph, join: Node, is_convolved_into: Callable[[int, int], bool]
) -> Iterator[RuleMatch]:
    largest = 0
    for start in join.inputs:
        # Operators on the way, such as the Rescale before an Add, may widen it; the narrowest form is kept.
        way = [start]
        while not any(is_convolved_into(way[-1], other) for other in join.inputs if other != start):
            step = graph.nodes.get(way[-1])
            if step is None or step.kind not in _SAME_VALUES or len(step.inputs) != 1:
                break
            way.append(step.inputs[0])
        else:
            largest = max(largest, min(graph.tensor(value).size_bytes or 0 for value in way))
    if largest > _MAX_SKIP_BYTES:
        message = (
            f"A skip connection holds {in_units(largest)} until this {join.kind}, and over"
            f" {in_units(_MAX_SKIP_BYTES)} may not stay in the cache. Try it with fewer channels, at a lower"
            " resolution or across fewer layers."
        )
        yield RuleMatch("large-skip", [join], message)
