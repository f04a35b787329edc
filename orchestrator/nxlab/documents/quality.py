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


class FrameScores(TypedDict):
    """A score along a sequence. Each value is the mean of `step` frames, which is 1 unless there are hundreds."""

    output: int
    name: ScoreName
    against: Against
    first: int  # the frame of the first value
    step: int
    values: list[float]


class Picture(TypedDict):
    title: str
    png: str  # base64


class WorstSample(TypedDict):
    output: int
    name: str
    caption: str
    pictures: list[Picture]


class Confusion(TypedDict):
    output: int
    target: str
    device: str
    count: int


class Looks(TypedDict):
    """For the job's page. It is kept with the job's files, being too large for its JSON."""

    worst: list[WorstSample]
    confusions: list[Confusion]
