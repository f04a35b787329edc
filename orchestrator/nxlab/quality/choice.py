"""Chooses which scores are taken of which outputs, and the bounds that they have to keep."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nxlab.documents.results import IN_DECIBELS, SCORE_NAMES, Against, ScoreName
from nxlab.errors import InputError
from nxlab.quality import scores
from nxlab.spec.options import Options
from nxlab.userfiles import did_you_mean
from nxlab.workloads import arrays, ports
from nxlab.workloads.fitting import rows_of_logits
from nxlab.workloads.ports import Port

_NAME = re.compile(r"([^:@]*)(?::([^@]+))?(?:@(target|float))?", re.IGNORECASE)
_BOUND = re.compile(r"(.*?)(>=|<=|≥|≤)(.*?)(%|dB)?", re.IGNORECASE | re.DOTALL)
_SHARES = ("top1", "top5")
IMAGE_SCORES = ("psnr", "ssim", "flip", "tpsnr")


@dataclass(frozen=True)
class Output:
    port: Port
    has_target: bool
    has_labels: bool
    has_float: bool
    only_cosine: bool = False  # all that is known of the float model

    @property
    def picture(self) -> tuple[int, int, int] | None:
        """Gives its height, width and channels, if it is a picture. An open dimension counts as large."""
        _, *dims = ports.padded(self.port.shape)
        channels = dims.pop(self.port.channel_axis - 1) or 3
        height, width = (dim or scores.SSIM_WINDOW for dim in dims)
        return (height, width, channels) if len(self.port.shape) <= 4 and min(height, width) > 1 else None

    @property
    def is_image(self) -> bool:
        has_colours = self.picture is not None and self.picture[2] in (1, 3, 4)
        return len(self.port.shape) > 2 and has_colours and not self.port.is_wide_integer

    @property
    def is_class_index(self) -> bool:
        return self.port.size == 1 and self.port.holds_classes


@dataclass(frozen=True)
class Asked:
    output: int
    name: ScoreName
    against: Against


@dataclass(frozen=True)
class Named:
    """A user names a score as NAME[:OUTPUT][@target|@float]."""

    name: ScoreName
    output: str | None
    against: str | None

    @property
    def bounded(self) -> str:
        """Says what a bound on it is held against, where there is a choice."""
        return self.against or ("float" if self.name == "cosine" else "target")


@dataclass(frozen=True)
class Gate:
    named: Named
    bound: float
    is_floor: bool

    def holds(self, value: float) -> bool:
        return math.isclose(value, self.bound, rel_tol=1e-12) or (value > self.bound) == self.is_floor


def parse_name(written: str, option: str) -> Named:
    found = _NAME.fullmatch(written.strip())
    word = re.sub(r"[\s_-]", "", found[1]).lower() if found else ""
    for name in SCORE_NAMES:
        if found and name == word:
            return Named(name, found[2] and found[2].strip(), found[3] and found[3].lower())
    hint = did_you_mean(word, SCORE_NAMES)
    raise InputError(
        f"{option}: {written[:80]!r} is not a score.{hint} The scores are {', '.join(SCORE_NAMES)}."
    )


def parse_gate(written: str) -> Gate:
    found = _BOUND.fullmatch(written.strip())
    try:
        bound = float(found[3]) if found else math.nan
    except ValueError:
        bound = math.nan
    if not found or not math.isfinite(bound):
        raise InputError(
            f"--require-score {written[:80]!r} should be 'NAME>=X' or 'NAME<=X', such as 'top1>=0.9'."
            " In a shell it needs its quotes."
        )
    named, is_floor = parse_name(found[1], "--require-score"), found[2] in (">=", "≥")
    if found[4] and (found[4] == "%") == (named.name in IN_DECIBELS):
        raise InputError(f"--require-score {written!r}: {named.name} is not in {found[4]}. Leave that out.")
    if found[4] == "%":
        bound /= 100
    if named.name in (*_SHARES, "cosine", "ssim", "flip") and abs(bound) > 1:
        raise InputError(f"--require-score {written!r}: {named.name} is at most 1, so write 0.9 for 90 %.")
    return Gate(named, bound, is_floor)


def names_of(options: Options) -> list[Named]:
    """Parses the scores that were asked for, and refuses a bad --score-range before anything is launched."""
    scores.Levels.parse(options.get("score_range", 1))
    return [parse_name(one, "--score") for text in options.get("scores", ()) for one in text.split(",")]


def gates_of(options: Options) -> list[Gate]:
    return [parse_gate(text) for text in options.get("require_scores", ())]


def choose(
    outputs: Sequence[Output],
    options: Options,
    *,
    samples: int,
    is_sequence: bool,
    usual: Sequence[ScoreName] = SCORE_NAMES,
) -> list[Asked]:
    """Chooses the named scores, or else those that suit, and any that a bound needs. It refuses impossible ones."""
    asked: set[Asked] = set()
    for named in (names := names_of(options)):
        asked.update(matching(named, outputs, samples, "--score"))
    if not names:
        asked.update(
            one for output in outputs for one in _suitable(output, samples, is_sequence) if one.name in usual
        )
    for gate in gates_of(options):
        asked.update(gated(gate, outputs, samples))
    for port in (output.port for output in outputs if output.port.is_wide_integer):
        is_pictured = any(one.output == port.position and one.name in IMAGE_SCORES for one in asked)
        if is_pictured and not options.get("score_range"):
            raise InputError(f"{port} is {port.dtype}, so an image score needs its --score-range.")
    return sorted(asked, key=lambda one: (one.output, one.against != "target", SCORE_NAMES.index(one.name)))


def gated(gate: Gate, outputs: Sequence[Output], samples: int) -> list[Asked]:
    """A bound is on the scores against the targets, unless it says @float. A cosine's is on the float model's."""
    named = gate.named
    found = matching(named, outputs, samples, "--require-score")
    if (chosen := [one for one in found if one.against == named.bounded]) or named.name == "cosine":
        return chosen or found
    explicit = f"{named.name}{f':{named.output}' if named.output else ''}@float"
    raise InputError(
        f"--require-score: {named.name} of output {found[0].output} has no targets to be scored against. Give"
        f" a --dataset with labels or target_{found[0].output}. To bound only its agreement with the float"
        f" model, write '{explicit}{'>=' if gate.is_floor else '<='}{gate.bound:g}'.",
        "no-targets",
    )


def matching(named: Named, outputs: Sequence[Output], samples: int, option: str) -> list[Asked]:
    if named.output is not None:
        position = ports.choose(named.output, [output.port for output in outputs], option, "output")
        outputs = [output for output in outputs if output.port.position == position]
    elif named.name in _SHARES:
        outputs = [output for output in outputs if output.has_labels] or outputs
    elif named.name != "cosine":
        outputs = [output for output in outputs if output.is_image] or outputs
    found = [one for output in outputs for one in _possible(output, named.name, samples)]
    if found := [one for one in found if named.against in (None, one.against)]:
        return found
    reasons = [
        f"{output.port} {_unfit(output, named.name, samples) or _lack(output, named.against)}"
        for output in outputs[:5]
    ]
    raise InputError(
        f"{option}: {named.name} cannot be taken: {'; '.join(reasons) or 'nothing has a `dst`'}."
    )


def _lack(output: Output, against: str | None) -> str:
    target = f"no target_{output.port.position}" + (" of its own shape" if output.has_target else "")
    lacks = {"target": f"{target} in a data set", "float": "no float model"}
    return "has " + " and ".join(lack for key, lack in lacks.items() if against in (None, key))


def _suitable(output: Output, samples: int, is_sequence: bool) -> Iterator[Asked]:
    names: list[ScoreName] = [] if output.is_class_index else ["cosine"]
    if output.port.holds_classes:
        names += ["top1"]
    elif output.has_labels:
        names += ["top1", "top5"] if output.port.size // (rows_of_logits(output.port) or 1) > 5 else ["top1"]
    elif output.is_image:
        names += ["psnr", "ssim", "flip"]
        names += ["tpsnr"] if is_sequence else []
    for name in names:
        # Against a target image, a cosine is near 1 whatever happens.
        skipped = "target" if name == "cosine" and (output.is_image or output.has_labels) else None
        yield from (one for one in _possible(output, name, samples) if one.against != skipped)


def _possible(output: Output, name: ScoreName, samples: int) -> Iterator[Asked]:
    if _unfit(output, name, samples):
        return
    if output.has_target and (name in _SHARES or not output.has_labels or output.port.is_index):
        yield Asked(output.port.position, name, "target")
    if output.has_float and (name == "cosine" or not output.only_cosine):
        yield Asked(output.port.position, name, "float")


def _unfit(output: Output, name: ScoreName, samples: int) -> str | None:
    port, picture = output.port, output.picture
    shape = f"is {arrays.describe(port.shape)}"
    if port.kind == "buffer":
        return "is a buffer, whose bytes have no type"
    if name in _SHARES and rows_of_logits(port) is None and not (name == "top1" and port.holds_classes):
        if port.holds_classes:
            return "holds classes, not logits"
        return f"{shape}, not a classifier's"
    if name == "ssim" and (picture is None or min(picture[:2]) < scores.SSIM_WINDOW):
        return f"{shape}, not an image of at least {scores.SSIM_WINDOW}×{scores.SSIM_WINDOW}"
    if name == "flip" and (picture is None or picture[2] not in (1, 3, 4)):
        return f"{shape}, not an image with 1, 3 or 4 channels"
    return "has one sample, and this score needs two" if name == "tpsnr" and samples < 2 else None
