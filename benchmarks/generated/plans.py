"""Turns a seed into the plan of a small network, and a failing plan into smaller ones.

A block draws its settings from its own seed and the shape that reaches it, so any part of a plan is a plan too.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

ROUTES = {"pytorch": 9, "onnx": 6, "tflite": 5}  # with their weights
PRECISIONS = {"int8": 2, "int16": 1, "fp32": 1}
_FAMILIES = {
    "conv": 5,
    "deconv": 2,
    "resize": 3,
    "pool": 3,
    "pad": 2,
    "shuffle": 2,
    "join": 3,
    "norm": 2,
    "activation": 3,
    "attention": 1,
    "dense": 1,
}
SAMPLES = 3
_MOST_VALUES = 6000


class Block(NamedTuple):
    family: str
    seed: int


@dataclass(frozen=True)
class Plan:
    route: str
    precision: str
    shape: Shape  # as NCHW
    is_turned: bool  # its boundary has the layout that its framework does not default to
    opset: int
    blocks: tuple[Block, ...]


class Network(Protocol):
    """A plan that has been written as a model file."""

    entry: str
    listing: str  # for people
    shapes: list[Shape]  # that reach each block, as NCHW
    inputs: list[Shape]

    def outputs(self, inputs: list[Array]) -> list[Array]:
        """Runs the file in its own framework."""

    def rounded(self, inputs: list[Array], levels: int) -> list[Array]:
        """Runs it with 8-bit weights, and with each value rounded to one of so many levels."""


def plan_of(seed: int) -> Plan:
    chance = random.Random(seed)

    def weighted(table: dict[str, int]) -> str:
        return chance.choices(list(table), list(table.values()))[0]

    route, precision = weighted(ROUTES), weighted(PRECISIONS)
    batch, channels = chance.choice((1, 1, 1, 2)), chance.choice((1, 2, 3, 3, 4, 6, 8))
    shape = (batch, channels, chance.randint(5, 14), chance.randint(5, 14))
    blocks = tuple(Block(weighted(_FAMILIES), chance.randrange(10_000)) for _ in range(chance.randint(2, 4)))
    return Plan(route, precision, shape, chance.random() < 0.35, chance.choice((11, 13, 17, 18, 20)), blocks)


def smaller(plan: Plan, shapes: list[Shape]) -> Iterator[Plan]:
    """Yields the boldest cuts first. Those that keep each block's shape keep its settings too."""
    count = len(plan.blocks)
    for length in range(1, count):
        for start in range(count - length + 1):
            yield replace(plan, shape=shapes[start], blocks=plan.blocks[start : start + length])
    for middle in range(1, count - 1):
        yield replace(plan, blocks=plan.blocks[:middle] + plan.blocks[middle + 1 :])
    if plan.is_turned:
        yield replace(plan, is_turned=False)
    if plan.shape[0] > 1:
        yield replace(plan, shape=(1, *plan.shape[1:]))


def is_fit(values: Array) -> bool:
    """A block is drawn again if its result is too large to be quick, or too dull to show a fault."""
    return bool(0 < values.size <= _MOST_VALUES and np.isfinite(values).all() and values.std() > 1e-3)


def samples_of(shapes: list[Shape]) -> list[list[Array]]:
    chance = np.random.default_rng(7)
    return [[chance.uniform(-1, 2, shape).astype("f4") for shape in shapes] for _ in range(SAMPLES)]


def on_levels(values: Array, levels: int) -> Array:
    """Integers saturate where floats overflow, as after the root of a value that was rounded to zero."""
    finite = np.append(values[np.isfinite(values)], 0)
    values, step = np.nan_to_num(values, posinf=finite.max(), neginf=finite.min()), np.ptp(finite) / levels
    return np.asarray(np.round(values / step) * step, values.dtype) if step else values
