"""Lists a run's layers, totals them by module, operator type or source line, and puts them into words."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from nxlab.documents.results import Advice, Cycles, Layer
from nxlab.report.wording import count

Grouping = Literal["module", "type", "line"]
UNPLACED = "(unknown)"
TOP_LEVEL = "(top level)"  # the model's own forward(), which no module holds

# A file's name may hold brackets too, as a second download's `model (1).py` does.
_LOCATION = re.compile(
    r"(?:(?P<module>.+) \()?(?P<file>(?:[^()]|\([^()]*\))+\.\w{1,10}):(?P<line>\d{1,9})\)?"
)
_NUMBERED = re.compile(r" #\d+$")
# A layer has the type and place of the operator that does its work, not of those fused around it.
_FUSED = ("rescale", "reshape", "cast", "clamp")
LAYER_HEADERS = [">cycles", ">share", ">MACs", "layer", "shape"]
TOTAL_HEADERS = [">cycles", ">share", ">MACs", ">layers"]
GROUPINGS = {"module": "module", "type": "operator type", "line": "source line"}
COUNTER_LEGEND = (
    "Units overlap, so shares do not add up, and a busy unit alone proves no bottleneck. Their names are"
    " matched to the counters' from Arm's libGPUCounters. Arm publishes no definition of dl or of the stalls:"
    " a stall is labelled only with the units in its name."
)
_UNITS = {
    "ir": "input read",
    "wf": "weight read",
    "ow": "output write",
    "ce": "convolution and pooling",
    "ve": "element-wise, reductions, resize",
    "tu": "transforms",
    "me": "motion vectors",
}
_SHORT_UNITS = {**_UNITS, "ce": "convolution", "ve": "element-wise"}
_SIZES = ((10**12, " T"), (10**9, " G"), (10**6, " M"), (10**3, " k"))
_READ_PORTS = ("rd_ll", "rd_hl")


class Place(NamedTuple):
    module: str | None = None
    file: str | None = None
    line: int | None = None

    @property
    def source(self) -> str | None:
        return f"{self.file}:{self.line}" if self.file else None


class LayerRow(TypedDict):
    """What is unknown is None, as are the shapes of a layer that was not found in the graph."""

    name: str
    key: str
    type: str
    module: str | None
    file: str | None
    line: int | None
    input_shape: list[int] | None
    output_shape: list[int] | None
    dtype: str | None
    kernel: list[int] | None
    macs: int | None
    cycles: float
    share: float  # of the run's cycles, from 0 to 1


class Total(TypedDict):
    name: str
    layers: int
    macs: int | None
    cycles: float
    share: float


def place(location: str | None) -> Place:
    """Splits `body.0 (model.py:11)`, either half of which may stand alone."""
    if found := _LOCATION.fullmatch(location or ""):
        return Place(found["module"], found["file"], int(found["line"]))
    return Place(location)


def unnumbered(layer: Layer) -> str:
    """Gives a layer's name without the number that tells it from its namesakes."""
    return _NUMBERED.sub("", layer["name"])


def rows(cycles: Cycles) -> list[LayerRow]:
    """Lists the layers, costliest first."""
    return [_row(layer, cycles["total"]) for layer in cycles["layers"]]


def totals(cycles: Cycles, by: Grouping) -> list[Total]:
    """Each layer counts once, so the totals add up to the run's. A module's includes those inside it."""
    listed = rows(cycles)
    depth = _branching_depth({row["module"] for row in listed if row["module"]})
    groups: dict[str, list[LayerRow]] = defaultdict(list)
    for row in listed:
        name = {
            "type": row["type"],
            "line": Place(None, row["file"], row["line"]).source,
            "module": ".".join(row["module"].split(".")[:depth])
            if row["module"]
            else row["file"] and TOP_LEVEL,
        }[by]
        groups[name or UNPLACED].append(row)
    return sorted((_total(*group) for group in groups.items()), key=lambda total: -total["cycles"])


def _branching_depth(modules: set[str]) -> int:
    """Counts how many parts of a dotted name it takes to get past a wrapper that holds the whole model."""
    paths = [module.split(".") for module in modules]
    shared = next((n for n, parts in enumerate(zip(*paths, strict=False)) if len(set(parts)) > 1), None)
    return 1 + (min(map(len, paths), default=0) if shared is None else shared)


def _total(name: str, members: Iterable[LayerRow]) -> Total:
    listed = list(members)
    macs = [row["macs"] for row in listed]
    return {
        "name": name,
        "layers": len(listed),
        "macs": None if None in macs else sum(filter(None, macs)),
        "cycles": sum(row["cycles"] for row in listed),
        "share": sum(row["share"] for row in listed),
    }


def _row(layer: Layer, total: float) -> LayerRow:
    operators = sorted(layer["operators"], key=lambda operator: operator["type"].lower() in _FUSED)
    where = place(next(filter(None, (operator["location"] for operator in operators)), layer.get("serves")))
    return {
        "name": layer["name"],
        "key": layer["key"],
        "type": operators[0]["type"] if operators else UNPLACED,
        "module": where.module,
        "file": where.file,
        "line": where.line,
        "input_shape": layer.get("input_shape"),
        "output_shape": layer.get("output_shape"),
        "dtype": layer.get("dtype"),
        "kernel": layer.get("kernel"),
        "macs": layer.get("macs"),
        "cycles": layer["cycles"],
        "share": layer["cycles"] / total if total else 0.0,
    }


def counter(name: str) -> str:
    """Gives the plain name of a counter such as `ce` or `ve_src0_ir`, as far as Arm documents it."""
    if name in _UNITS:
        return _UNITS[name]
    if name in _READ_PORTS:
        return "an L2 read port"
    return " and ".join(_SHORT_UNITS[part] for part in name.split("_") if part in _UNITS) or "undocumented"


def dimensions(sizes: Iterable[int]) -> str:
    return "×".join(map(str, sizes))


def percent(share: float) -> str:
    return f"{100 * share:.1f} %"


def macs(number: int | None) -> str:
    if not number:
        return "" if number == 0 else "?"
    size, unit = next(((size, unit) for size, unit in _SIZES if number >= 0.9995 * size), (1, ""))
    return f"{number / size:.3g}{unit}"


def shape(row: LayerRow) -> str:
    """Spells a layer's kernel and shapes, as in `3×3, 1×36×64×3 → 1×36×64×16`."""
    ends = dict.fromkeys(dimensions(end) for end in (row["input_shape"], row["output_shape"]) if end)
    return ", ".join(filter(None, [dimensions(row["kernel"] or ()), " → ".join(ends)]))


def layer_row(row: LayerRow) -> list[str]:
    """Gives a layer's cells under LAYER_HEADERS."""
    return [f"{row['cycles']:,.0f}", percent(row["share"]), macs(row["macs"]), row["name"], shape(row)]


def total_row(total: Total) -> list[str]:
    """Gives a total's cells under TOTAL_HEADERS, and then its name."""
    figures = [f"{total['cycles']:,.0f}", percent(total["share"]), macs(total["macs"]), str(total["layers"])]
    return [*figures, total["name"]]


def stake(advice: Advice, cycles: Cycles | None) -> str:
    """Says what the layers concerned cost now, which is no promise of a saving."""
    if advice["cycles"] is None or cycles is None:
        return ""
    synthetic = "synthetic " if cycles["source"] == "synthetic" else ""
    return (
        f"{advice['cycles']:,.0f} {synthetic}cycles at stake, {percent(advice['cycles'] / cycles['total'])}"
    )


def more_advice(left_out: int, job_id: str) -> str:
    return f"{count(left_out, 'more suggestion')}: nxlab layers {job_id}"
