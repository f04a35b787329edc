"""What to change in a model."""

from typing import Literal

from typing_extensions import TypedDict

AdviceRule = Literal[
    "layout-transpose", "channel-count", "narrow-depthwise", "large-skip", "float-operator", "off-nx"
]


class Advice(TypedDict):
    rule: AdviceRule
    layer: str  # a layer's name; of several that are concerned, the costliest
    source: str | None  # FILE:LINE, where the VGF has debug information
    cycles: float | None  # what the layers concerned cost now, not a saving; null where not measured
    message: str
