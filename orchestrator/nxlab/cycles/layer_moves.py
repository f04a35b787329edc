"""Finds the layers whose cycles moved between two runs.

Compiler ids differ between compilations, and line numbers and positions shift with every edit, so none of
them identifies a layer. Layers are grouped by what survives an edit, and paired in order within a group.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from nxlab.documents.jobs import LayerMove
from nxlab.documents.results import Layer

_BARE_NUMBER = re.compile(r"\b\d+\b")  # a line or an index, unlike the 1 of conv1
_FILE = re.compile(r"[^\s:\"']+\.(?:py|mlir|tosa|tflite)\b")
# Between equally good pairings, prefer the one that keeps locations. Worth a 5 % difference in cycles.
_RELOCATION_COST = 0.05


def moved(a: list[Layer], b: list[Layer], min_effect: float = 0.0) -> list[LayerMove]:
    """Lists the layers that came, went, or moved by the fraction `min_effect` or more, largest change first."""
    signatures: list[Callable[[Layer], Hashable]] = [_place_and_types, _fused_otherwise, _in_any_file]
    if not (any(map(_locations, a)) and any(map(_locations, b))):
        signatures = [_types]
    rest_a, rest_b = dict(enumerate(sorted(a, key=_order))), dict(enumerate(sorted(b, key=_order)))
    moves: list[LayerMove] = []
    for signature in signatures:
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, rest in enumerate((rest_a, rest_b)):
            for index, layer in rest.items():
                groups[signature(layer)][side].append(index)
        for in_a, in_b in groups.values():
            for i, j in _align([rest_a[i] for i in in_a], [rest_b[j] for j in in_b]):
                old, new = rest_a.pop(in_a[i]), rest_b.pop(in_b[j])
                change = new["cycles"] - old["cycles"]
                if change and abs(change) >= min_effect * old["cycles"]:
                    moves.append(_move(new, old["cycles"], new["cycles"]))
    moves += [_move(layer, layer["cycles"], None) for layer in rest_a.values()]
    moves += [_move(layer, None, layer["cycles"]) for layer in rest_b.values()]
    return sorted(moves, key=lambda move: (-abs(move["change"]), move["name"]))


def _move(layer: Layer, cycles_a: float | None, cycles_b: float | None) -> LayerMove:
    change = (cycles_b or 0) - (cycles_a or 0)
    return LayerMove(name=layer["name"], cycles_a=cycles_a, cycles_b=cycles_b, change=change)


def _types(layer: Layer) -> tuple[str, ...]:
    return tuple(operator["type"] for operator in layer["operators"])


def _locations(layer: Layer) -> tuple[str, ...]:
    return tuple(operator["location"] for operator in layer["operators"] if operator["location"])


def _places(layer: Layer) -> tuple[str, ...]:
    return tuple(_BARE_NUMBER.sub("", location) for location in _locations(layer))


def _place_and_types(layer: Layer) -> Hashable:
    return _places(layer), _types(layer)


def _fused_otherwise(layer: Layer) -> Hashable:
    """Groups layers by their leading operator and its place, whatever the compiler fused to it."""
    return _places(layer)[:1], _types(layer)[:1]


def _in_any_file(layer: Layer) -> Hashable:
    return tuple(_FILE.sub("", place) for place in _places(layer)), _types(layer)


def _order(layer: Layer) -> tuple[list[str], int, list[str]]:
    return _natural(" ".join(_locations(layer))), layer["segment"], _natural(layer["key"])


def _natural(text: str) -> list[str]:
    """Makes a sort key under which line 9 comes before line 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def _align(a: list[Layer], b: list[Layer]) -> Iterator[tuple[int, int]]:
    """Pairs all of the shorter list, in order, with those of the longer whose cycles are nearest."""
    if len(a) > len(b):
        yield from ((i, j) for j, i in _align(b, a))
        return
    spare = len(b) - len(a)
    # costs[i, k]: the cheapest pairing of a[:i + 1] that puts a[i] with b[i + k].
    costs = np.zeros((len(a), spare + 1))
    for i, layer in enumerate(a):
        costs[i] = [_distance(layer, other) for other in b[i : i + spare + 1]]
        if i:
            costs[i] += np.minimum.accumulate(costs[i - 1])
    for i in reversed(range(len(a))):
        spare = int(costs[i, : spare + 1].argmin())
        yield i, i + spare


def _distance(a: Layer, b: Layer) -> float:
    gap = abs(math.log1p(a["cycles"]) - math.log1p(b["cycles"]))
    # A concave cost prefers one large change to many small ones.
    return math.sqrt(gap + _RELOCATION_COST * (_locations(a) != _locations(b)))
