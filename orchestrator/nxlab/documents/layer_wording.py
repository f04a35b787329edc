"""Layers, counters and advice in words, the same in the terminal, in reports and on pages."""

from collections.abc import Iterable

from nxlab.documents.advice import Advice
from nxlab.documents.layers import LayerRow, Total
from nxlab.documents.results import Cycles
from nxlab.documents.wording import count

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


def counter(name: str) -> str:
    """The plain name of a counter such as `ce` or `ve_src0_ir`, as far as Arm documents it."""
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
    """Such as `3×3, 1×36×64×3 → 1×36×64×16`."""
    ends = dict.fromkeys(dimensions(end) for end in (row["input_shape"], row["output_shape"]) if end)
    return ", ".join(filter(None, [dimensions(row["kernel"] or ()), " → ".join(ends)]))


def layer_row(row: LayerRow) -> list[str]:
    """Under LAYER_HEADERS."""
    return [f"{row['cycles']:,.0f}", percent(row["share"]), macs(row["macs"]), row["name"], shape(row)]


def total_row(total: Total) -> list[str]:
    """Under TOTAL_HEADERS and a name."""
    figures = [f"{total['cycles']:,.0f}", percent(total["share"]), macs(total["macs"]), str(total["layers"])]
    return [*figures, total["name"]]


def stake(advice: Advice, cycles: Cycles | None) -> str:
    """What the layers concerned cost now, which is no promise of a saving."""
    if advice["cycles"] is None or cycles is None:
        return ""
    synthetic = "synthetic " if cycles["source"] == "synthetic" else ""
    return (
        f"{advice['cycles']:,.0f} {synthetic}cycles at stake, {percent(advice['cycles'] / cycles['total'])}"
    )


def more_advice(left_out: int, job_id: str) -> str:
    return f"{count(left_out, 'more suggestion')}: nxlab layers {job_id}"
