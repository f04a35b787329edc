"""How good a model's outputs are on a device."""

from typing import Literal

from typing_extensions import TypedDict

ScoreName = Literal["top1", "top5", "cosine", "psnr", "ssim", "flip", "tpsnr"]
Against = Literal["target", "float"]

SCORE_NAMES: tuple[ScoreName, ...] = ("top1", "top5", "cosine", "psnr", "ssim", "flip", "tpsnr")
LOWER_IS_BETTER: tuple[ScoreName, ...] = ("flip",)
IN_DECIBELS: tuple[ScoreName, ...] = ("psnr", "tpsnr")

# Declared by call, since one key is `float`.
Score = TypedDict(  # noqa: UP013
    "Score",
    {
        "output": int,  # its position in the model
        "name": ScoreName,
        "against": Against,
        "value": float,  # the device's: the mean over the samples
        "float": float | None,  # the float model's own score against the target
        "worst_sample": int,  # counted from 0
    },
)


class Quality(TypedDict):
    samples: int
    scores: list[Score]  # for each output, those against the target come first
