"""ONNX's operators that only move or pick values."""

import itertools
import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from nxlab_export.answer import Array
from nxlab_export.onnx_node import Node, Operator, Scaled, UnsupportedError


def last_first(before: list[int], after: list[int]) -> list[int]:
    """Orders padding as PyTorch takes it."""
    return [size for pair in reversed(list(zip(before, after, strict=True))) for size in pair]


def picked(n: Node, x: Any, axis: int, indexes: Array) -> Any:
    """Takes these positions along an axis, with the cheapest operator that can."""
    if np.array_equal(indexes, np.arange(x.shape[axis])):
        return x
    if np.array_equal(indexes[::-1], np.arange(x.shape[axis])):
        return x.flip(axis)
    if not indexes.size:
        return torch.ops.aten.slice(x, axis, 0, 0)
    steps = set(np.diff(indexes).tolist()) or {1}
    if len(steps) == 1 and min(steps) > 0:
        return torch.ops.aten.slice(x, axis, int(indexes[0]), int(indexes[-1]) + 1, min(steps))
    return x.index_select(axis, n.as_tensor(indexes.astype(np.int64), f"indexes_{axis}"))


def picked_along(n: Node, indexes: dict[int, Array]) -> Any:
    """Picks from the first input along several axes, and keeps its scale between them."""
    x, shape = n.tensor(0), n.shape()
    changed = [axis for axis, own in indexes.items() if not np.array_equal(own, np.arange(shape[axis]))]
    for number, axis in enumerate(changed):
        x = picked(n, n.kept(x) if number else x, axis, indexes[axis])
    return x


def _reshape(n: Node) -> Any:
    x, shape = n.tensor(0), n.setting("shape", 1, [])
    keeps = not n.setting("allowzero")
    return x.reshape([x.shape[axis] if size == 0 and keeps else size for axis, size in enumerate(shape)])


def _flatten(n: Node) -> Any:
    x = n.tensor(0)
    return x.reshape(math.prod(x.shape[: n.setting("axis")]), -1)


def _squeeze(n: Node) -> Any:
    x = n.tensor(0)
    axes = [axis % x.ndim for axis in np.ravel(n.setting("axes", 1, range(x.ndim)))]
    return x.reshape([size for axis, size in enumerate(x.shape) if size > 1 or axis not in axes])


def _unsqueeze(n: Node) -> Any:
    blank = np.broadcast_to(0, n.shape())
    return n.tensor(0).reshape(np.expand_dims(blank, tuple(np.ravel(n.setting("axes", 1, [])))).shape)


def _slice(n: Node) -> Any:
    shape, starts, ends = n.shape(), n.setting("starts", 1), n.setting("ends", 2)
    axes, steps = n.setting("axes", 3, range(len(starts))), n.setting("steps", 4, [1] * len(starts))
    indexes = {}
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        # Backwards from before the first value, ONNX starts at that value, where Python gives nothing.
        indexes[axis % len(shape)] = np.arange(shape[axis])[max(start, -shape[axis]) : end : step]
    return picked_along(n, dict(sorted(indexes.items())))


def _split(n: Node) -> Any:
    axis, count = n.setting("axis"), n.setting("num_outputs", default=len(n.gives))
    length = n.shape()[axis]
    sizes = n.setting("split", 1) or [math.ceil(length / count)] * count
    ends = [min(end, length) for end in itertools.accumulate(sizes)]
    return [torch.ops.aten.slice(n.tensor(0), axis, *span) for span in itertools.pairwise([0, *ends])]


def _gather(n: Node) -> Any:
    x, indexes = n.tensor(0), n.raw(1)
    axis = n.setting("axis") % x.ndim
    if not isinstance(indexes, np.ndarray):
        if axis == 0 and x.ndim == 2:
            return functional.embedding(indexes, x)
        flat = x.index_select(axis, indexes.flatten())
    elif not indexes.ndim:
        return x.select(axis, int(indexes))
    else:
        flat = picked(n, x, axis, indexes.ravel() % x.shape[axis])
    shape = (*x.shape[:axis], *indexes.shape, *x.shape[axis + 1 :])
    return flat if flat.shape == shape else n.kept(flat).reshape(shape)


def _rows(indexes: Array, shape: tuple[int, ...]) -> Array:
    """Turns the coordinates in the last axis into positions among the axes that they cover."""
    columns = indexes.reshape(-1, indexes.shape[-1]).T
    return np.asarray(np.ravel_multi_index(tuple(columns), shape[: len(columns)], mode="wrap"))


def _gather_nd(n: Node) -> Any:
    shape, indexes, shared = n.shape(), np.asarray(n.constant(1)), n.setting("batch_dims")
    depth = shared + indexes.shape[-1]
    rows = _rows(indexes, shape[shared:]).reshape(math.prod(shape[:shared]), -1)
    rows = rows + np.arange(len(rows))[:, None] * math.prod(shape[shared:depth])
    flat = n.moved(lambda x: x.reshape(math.prod(shape[:depth]), -1), lambda x: picked(n, x, 0, rows.ravel()))
    return flat.reshape(*indexes.shape[:-1], *shape[depth:])


def scatter_nd(n: Node) -> Any:
    """PyTorch writes `x[..., :2] = y` so, with the coordinates of every value. Such a box becomes slices."""
    x, indexes, updates = n.tensor(0), np.asarray(n.constant(1)), n.tensor(2)
    shape, depth = tuple(x.shape), indexes.shape[-1]
    rows = _rows(indexes, shape)
    if not rows.size:
        return x
    first, last = (np.unravel_index(row, shape[:depth]) for row in (rows[0], rows[-1]))
    box = [slice(int(low), int(high) + 1) for low, high in zip(first, last, strict=True)]
    order = np.arange(math.prod(shape[:depth]))
    if np.array_equal((inside := order.reshape(shape[:depth])[tuple(box)]).ravel(), rows):
        return _with_box(x, updates.reshape(*inside.shape, *shape[depth:]), box, 0)
    order[rows] = len(order) + np.arange(len(rows))
    both = torch.cat([x.reshape(len(order), -1), updates.reshape(len(rows), -1)])
    return picked(n, both, 0, order).reshape(shape)


def _with_box(x: Any, updates: Any, box: list[slice], axis: int) -> Any:
    if x.shape == updates.shape:
        return updates
    start, stop, size = box[axis].start, box[axis].stop, x.shape[axis]
    if stop - start == size:
        return _with_box(x, updates, box, axis + 1)
    if x.shape[axis + 1 :] != updates.shape[axis + 1 :]:
        updates = _with_box(torch.ops.aten.slice(x, axis, start, stop), updates, box, axis + 1)
    before = [torch.ops.aten.slice(x, axis, 0, start)] if start else []
    after = [torch.ops.aten.slice(x, axis, stop, size)] if stop < size else []
    return torch.cat([*before, updates, *after], axis)


def concat(n: Node) -> Any:
    filled = [index for index in range(len(n.takes)) if math.prod(n.shape(index))]
    return torch.cat([n.tensor(index) for index in filled or [0]], n.setting("axis"))


def pad(n: Node) -> Any:
    shape, pads = n.shape(), n.setting("pads", 1)
    before, after = [0] * len(shape), [0] * len(shape)
    for index, axis in enumerate(n.setting("axes", 3, range(len(shape)))):
        before[axis], after[axis] = pads[index], pads[len(pads) // 2 + index]
    modes = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    mode, value = n.choice("mode", modes), np.ravel(n.setting("value", 2, 0)).item()
    # A negative pad cuts, and does so first.
    left = {at: np.arange(max(-before[at], 0), size + min(after[at], 0)) for at, size in enumerate(shape)}
    before, after = [max(size, 0) for size in before], [max(size, 0) for size in after]
    padded = [axis for axis in range(len(shape)) if before[axis] or after[axis]]
    is_cut = any(len(left[axis]) < size for axis, size in enumerate(shape))
    if mode == "constant" and padded:
        x = n.kept(picked_along(n, left)) if is_cut else n.tensor(0)
        return functional.pad(x, last_first(before, after), value=value)
    if (
        padded
        and len(shape) == 4
        and not is_cut
        and all(max(before[at], after[at]) < shape[at] for at in padded)
    ):
        if set(padded) <= {2, 3}:
            return functional.pad(n.tensor(0), last_first(before[2:], after[2:]), mode)
        if set(padded) <= {1, 2}:
            sides = last_first(before[1:3], after[1:3])
            x = n.moved(lambda x: x.permute(0, 3, 1, 2), lambda x: functional.pad(x, sides, mode))
            return x.permute(0, 2, 3, 1)
    return picked_along(n, {at: np.pad(left[at], (before[at], after[at]), n.setting("mode")) for at in left})


def _depth_to_space(n: Node) -> Any:
    block, (batch, _, height, width) = n.setting("blocksize"), n.shape()
    if n.choice("mode", {"CRD": True, "DCR": False}):
        return functional.pixel_shuffle(n.tensor(0), block)
    spread = n.moved(
        lambda x: x.reshape(batch, block, block, -1, height, width), lambda x: x.permute(0, 3, 4, 1, 5, 2)
    )
    return spread.reshape(batch, -1, height * block, width * block)


def _space_to_depth(n: Node) -> Any:
    block, (batch, channels, height, width) = n.setting("blocksize"), n.shape()
    shape = batch, channels, height // block, block, width // block, block
    gathered = n.moved(lambda x: x.reshape(shape), lambda x: x.permute(0, 3, 5, 1, 2, 4))
    return gathered.reshape(batch, -1, height // block, width // block)


def dropout(n: Node) -> Any:
    if n.setting("training_mode", 2) and n.setting("ratio", 1, 0.5):
        raise UnsupportedError("its training_mode is on. Export the model for inference")
    n.needs_no("seed", "ratio", 1)
    return n.raw(0)


def keeping_scale(operator: Operator) -> Operator:
    """Gives each result the scale of the first input."""

    def apply(n: Node) -> Any:
        results, first = operator(n), n.raw(0)
        if not isinstance(first, Scaled) or first.scale.size > 1:
            return results
        return [first.holding(one) for one in (results if isinstance(results, list) else [results])]

    return apply


MOVERS: dict[str, Operator] = {
    "DepthToSpace": _depth_to_space,
    "Expand": lambda n: n.tensor(0).expand(np.broadcast_shapes(n.shape(), n.setting("shape", 1, []))),
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": lambda n: n.tensor(0).repeat(n.setting("repeats", 1)),
    "Transpose": lambda n: n.tensor(0).permute(n.setting("perm") or list(range(len(n.shape())))[::-1]),
    "Unsqueeze": _unsqueeze,
}
