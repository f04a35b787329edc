"""What the job's page shows of the worst samples."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nxlab.documents.results import Confusion, Looks, Picture, WorstSample
from nxlab.quality import pictures, scores
from nxlab.quality.choice import Asked, Output
from nxlab.quality.scores import Levels
from nxlab.quality.tally import Sample, Tally, as_pictures
from nxlab.report import wording
from nxlab.workloads.arrays import Values
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.ports import Port

_OUTPUTS = 2
_IMAGES = 3
_MISTAKES = 8
_CONFUSIONS = 10
_LISTED_CLASSES = 8  # of one sample; a map of classes has one for each pixel

Reader = Callable[[Port, int], Sample]


def of(tallies: Sequence[Tally], data: Fitted, read: Reader) -> Looks:
    looks: Looks = {"worst": [], "confusions": []}
    for tally in [one for one in tallies if one.output.has_labels or one.output.is_image][:_OUTPUTS]:
        if tally.output.has_labels:
            looks["worst"] += _mistakes(tally, data, read)
            looks["confusions"] += _confusions(tally, data)
        else:
            looks["worst"] += _images(tally, data, read)
    return looks


def _images(tally: Tally, data: Fitted, read: Reader) -> Iterator[WorstSample]:
    port, asked = (
        tally.output.port,
        min(tally.values, key=lambda one: (one.against != "target", one.name != "psnr")),
    )
    for index in tally.worst(asked, _IMAGES):
        sample = read(port, index)
        named = {"target": sample.target, "float model": sample.exact, "device": sample.device}
        shown = {name: as_pictures(port, values)[0] for name, values in named.items() if values is not None}
        row: list[Picture] = [
            *_input(data, index),
            *(
                Picture(title=name, png=pictures.picture(values, tally.levels))
                for name, values in shown.items()
            ),
        ]
        for name in ("target", "float model"):
            if name in shown:
                png, largest = pictures.error_map(shown["device"], shown[name])
                row.append({"title": f"error against the {name}, up to {largest:.3g}", "png": png})
        value = tally.values[asked][index - (asked.name == "tpsnr")]
        yield _worst(data, asked, index, f"{asked.name} {wording.score_number(asked.name, value)}", row)


def _mistakes(tally: Tally, data: Fitted, read: Reader) -> Iterator[WorstSample]:
    asked = next((one for one in tally.values if one.against == "target" and "top" in one.name), None)
    for index in tally.worst(asked, _MISTAKES) if asked else ():
        assert asked is not None
        sample = read(tally.output.port, index)
        assert sample.target is not None
        share, rows = tally.values[asked][index], sample.target.size
        if share < 1 and rows > _LISTED_CLASSES:
            caption = f"{asked.name} {wording.score_number(asked.name, share)}"
            yield _worst(data, asked, index, caption, list(_input(data, index)))
        elif share < 1:
            said = [
                f"is {_classes(data, sample.target)}",
                f"device says {_classes(data, scores.classes(sample.device, rows))}",
            ]
            if sample.exact is not None:
                said.append(f"float model says {_classes(data, scores.classes(sample.exact, rows))}")
            yield _worst(data, asked, index, "; ".join(said), list(_input(data, index)))


def _worst(data: Fitted, asked: Asked, index: int, caption: str, row: list[Picture]) -> WorstSample:
    return {
        "output": asked.output,
        "name": data.dataset.sample_name(index),
        "caption": caption,
        "pictures": row,
    }


def _confusions(tally: Tally, data: Fitted) -> Iterator[Confusion]:
    for (right, said), count in tally.confusions.most_common(_CONFUSIONS):
        yield {
            "output": tally.output.port.position,
            "target": _classes(data, np.array([right])),
            "device": _classes(data, np.array([said])),
            "count": count,
        }


def _classes(data: Fitted, indexes: Values) -> str:
    names = data.dataset.classes
    return ", ".join(
        names[index] if 0 <= index < len(names) else str(index) for index in indexes.ravel().tolist()
    )


def _input(data: Fitted, index: int) -> Iterator[Picture]:
    """The first input that is an image. One that is not from 0 to 1 is stretched to fit."""
    for port in [port for port in data.varying if Output(port, False, False, False).is_image][:1]:
        values = as_pictures(port, data.input(port, index))[0]
        low, high = float(values.min()), float(values.max())
        levels = Levels(0, 1) if low >= 0 and high <= 1 else Levels(low, high - low or 1)
        yield {"title": "input", "png": pictures.picture(values, levels)}
