"""Decides which samples calibrate a model, so that others are left to judge it.

Every sample that calibrates leaves a fingerprint. By those, nxlab.jobs.quality.stored_sets keeps it from being scored.
"""

import hashlib
import itertools
import json
import pickle
import random
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from nxlab_export.answer import OUT, Array, Made
from nxlab_export.checks import are_finite
from nxlab_export.failures import bad_model
from nxlab_export.samples import Row, Run, Stored
from nxlab_export.stacks import Stack

_FOLDER = OUT / "samples"
_ONE_IN = 4  # of a data set calibrates, or of a calibration is held out
_FEWEST_CALIBRATING = 8  # where that is no more than half
_MOST_CALIBRATING = 256  # ranges settle long before
_MOST_HELD = 8  # each is run on the device
_OUTLYING = 0.25  # of an input's range

_Key = tuple[str | None, ...]


@dataclass(frozen=True)
class Given:
    """The samples of --calibration or of calibration()."""

    name: str
    rows: Iterable[Row]


def calibrate(
    observe: Callable[[Row], object],
    run: Run,
    example: Row,
    given: Given | None,
    data: Stored | None,
    made: Made,
    *,
    holding: bool,
) -> None:
    """Passes each calibrating sample to `observe`. `run` is the float model, for states and for what is held out."""
    prints: list[_Key] = []
    held: list[Row] = []

    def take(rows: Iterable[Row]) -> None:
        for row in rows:
            observe(row)
            prints.append(_key(row))

    if given:
        rows = _checked(given)
        take(_sparing(rows, data) if data else _holding_out(rows, held) if holding else rows)
        made.calibrated_by, made.calibrated_on = "calibration", given.name
    elif data:
        keys = _keys_of(data)
        take(data.rows(run, _part(keys, keys, is_sequence=bool(data.fed))))
        made.calibrated_by, made.calibrated_on = "dataset", f"a part of {data.name}"
    if not prints:
        take([example])
        made.calibrated_by, made.calibrated_on = "example", "the example input"
        made.warn(
            "calibrated-on-example",
            "CALIBRATED ON THE EXAMPLE INPUT ALONE: the ranges fit that one input, so this export is good for"
            " timing and not for accuracy. Give real inputs with --dataset or --calibration or, in a .py model,"
            " a dataset() or a calibration().",
        )
    held = [row for row in held if _key(row) not in prints]
    made.calibration_samples, made.held_out_samples = len(prints), len(held)
    made.example_judges &= _key(example) not in prints
    _FOLDER.mkdir(exist_ok=True)
    (_FOLDER / "calibrated.json").write_text(json.dumps(prints))
    _stack("input", held)
    _stack("output", [run(row) for row in held])


def fingerprint(values: Array) -> str:
    """Ignores the type and the last bits, as two readers of one image differ in those."""
    bits = (np.ascontiguousarray(values, "<f4") + np.float32(0)).view("<u4")
    return hashlib.sha256(((bits + 0x2000) >> 14).tobytes()).hexdigest()[:16]


def _key(row: Row, positions: Collection[int] | None = None) -> _Key:
    return tuple(
        fingerprint(one) if one is not None and (positions is None or at in positions) else None
        for at, one in enumerate(row)
    )


def _keys_of(data: Stored) -> list[_Key]:
    return [_key(data.given(number), data.varying) for number in range(len(data))]


def _checked(given: Given) -> Iterator[Row]:
    count = 0
    for count, row in enumerate(given.rows, 1):
        if not are_finite(row):
            raise bad_model(f"Sample {count} of {given.name} holds NaN or infinity. Correct or remove it.")
        yield row
    if not count:
        raise bad_model(f"{given.name} yielded nothing. Yield input tuples, or remove it.")


def _part(keys: list[_Key], among: Collection[_Key], *, is_sequence: bool) -> set[int]:
    """The rows that calibrate, of those whose key is in `among`.

    A sequence gives its end, so that the rest still runs from its first state. Any other set gives a random row
    of each stretch: that suits one sorted by class, and one whose classes take turns.
    """
    wanted, firsts = set(among), {key: row for row, key in reversed(list(enumerate(keys)))}
    rows = sorted(row for key, row in firsts.items() if key in wanted)
    count = min(max(len(rows) // _ONE_IN, min(len(rows) // 2, _FEWEST_CALIBRATING)), _MOST_CALIBRATING)
    if is_sequence or not count:
        return set(rows[len(rows) - count :])
    ends, chance = [len(rows) * at // count for at in range(count + 1)], random.Random(0)
    return {chance.choice(rows[start:end]) for start, end in itertools.pairwise(ends)}


def _sparing(rows: Iterable[Row], data: Stored) -> Iterator[Row]:
    """Yields all the rows, unless that would leave under half of the data set to be scored."""
    keys = _keys_of(data)
    known, shared = set(keys), []
    with tempfile.TemporaryFile() as waiting:
        for row in rows:
            if (key := _key(row, data.varying)) in known:
                shared.append(key)
                pickle.dump(row, waiting)
            else:
                yield row
        taken = set(shared)
        runs = [
            len(list(run)) for is_taken, run in itertools.groupby(keys, taken.__contains__) if not is_taken
        ]
        if 2 * (max(runs, default=0) if data.fed else sum(runs)) < len(keys):
            taken = {keys[row] for row in _part(keys, taken, is_sequence=bool(data.fed))}
        waiting.seek(0)
        for key in shared:
            row = pickle.load(waiting)
            if key in taken:
                yield row


def _holding_out(rows: Iterable[Row], held: list[Row]) -> Iterator[Row]:
    """Yields those that calibrate, and leaves the others in `held`, spread evenly over however many come."""
    stride, ends = _ONE_IN, dict[int, tuple[float, float]]()

    def noted(row: Row) -> Row:
        for at, (low, high) in _ends(row).items():
            least, most = ends.get(at, (low, high))
            ends[at] = min(low, least), max(high, most)
        return row

    for number, row in enumerate(rows):
        if number % stride != 1:
            yield noted(row)
            continue
        held.append(row)
        if len(held) > _MOST_HELD:
            yield from map(noted, held[1::2])
            held[:], stride = held[::2], 2 * stride
    # A sample that reaches far beyond all the others is one that the calibration needs.
    candidates, held[:] = list(held), []
    for row in candidates:
        if any(
            max(ends[at][0] - low, high - ends[at][1]) > _OUTLYING * (ends[at][1] - ends[at][0])
            for at, (low, high) in _ends(row).items()
        ):
            yield noted(row)
        else:
            held.append(row)


def _ends(row: Row) -> dict[int, tuple[float, float]]:
    """Gives each float input's range, which always holds zero once it is quantised."""
    return {
        at: (float(one.min(initial=0)), float(one.max(initial=0)))
        for at, one in enumerate(row)
        if one is not None and one.dtype.kind == "f"
    }


def _stack(role: str, rows: list[Row]) -> None:
    for position, column in enumerate(zip(*rows, strict=True)):
        if (first := column[0]) is None:
            continue
        if not are_finite(column):
            raise bad_model(
                f"For a calibration sample, output {position} of the float model holds NaN or infinity."
                " Correct the model, or remove that sample."
            )
        stack = Stack(f"{role}_{position}", first, _FOLDER)
        for values in column:
            stack.add(values)
        stack.close()
