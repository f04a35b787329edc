"""Finds which outputs differ between a comparison's sides, on a data set that they share or on one launch of each."""

import filecmp
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nxlab.errors import InputError
from nxlab.jobs.kinds import equal_inputs
from nxlab.jobs.kinds.equal_inputs import Launches, Pair
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.quality import evaluation
from nxlab.jobs.quality.kept_outputs import Chunks
from nxlab.quality import outputs
from nxlab.quality.likeness import Likeness
from nxlab.quality.output_values import real_values
from nxlab.report import wording
from nxlab.workloads import arrays
from nxlab.workloads.arrays import Values
from nxlab.workloads.datasets import Column
from nxlab.workloads.ports import Port

_Both = tuple[Values, Values]


@dataclass
class Changes:
    samples: int
    inputs: str  # what the samples are
    changed: dict[int, str] = field(default_factory=dict)  # a sentence for each, by B's position
    unpaired: list[str] = field(default_factory=list)  # sentences on outputs that no score can answer for
    likeness: dict[int, Likeness] = field(default_factory=dict)  # of those whose values were compared

    def compare(self, pair: Pair, samples: Iterator[tuple[_Both, _Both | None]]) -> None:
        a, b = pair
        likeness = Likeness((a.scale, b.scale), a.is_index)
        for device, floats in samples:
            if device[0].shape != device[1].shape:
                said = [arrays.describe(one.shape) for one in device]
                self.unpaired.append(f"B's {b} is {said[1]}, and A's is {said[0]}.")
                return
            likeness.add(
                device, floats if floats and {one.size for one in floats} == {device[0].size} else None
            )
        self.likeness[b.position] = likeness
        if likeness.change:
            self.changed[b.position] = f"B's {b} {likeness.change}."


def _pairs(session: Session, changes: Changes) -> list[Pair]:
    a, b = map(evaluation.boundary_of, session.workloads)
    pairs = equal_inputs.paired(a, b, lambda boundary: boundary.outputs)
    for at, (boundary, said) in enumerate(((a, "B lacks A's {}."), (b, "B has {}, which A lacks."))):
        kept = {pair[at].uid for pair in pairs}
        changes.unpaired += [said.format(port) for port in boundary.outputs if port.uid not in kept]
    return pairs


def on_samples(session: Session, a: Chunks, b: Chunks) -> Changes:
    changes = Changes(b.samples, f"{wording.count(b.samples, 'sample')} of {session.sides[1].dataset_name}")
    for pair in _pairs(session, changes):
        x, y = (port.position for port in pair)
        if str(x) not in a.kept[0].forms or str(y) not in b.kept[0].forms:
            if not _are_the_same_program(session):
                changes.unpaired.append(f"nxlab cannot read the format of {pair[1]} for a data set.")
            continue
        own, other = _float_column(session, 0, x), _float_column(session, 1, y)
        changes.compare(
            pair,
            (
                ((a.read(x, n), b.read(y, n)), (own[n], other[n]) if own and other else None)
                for n in range(b.samples)
            ),
        )
    return changes


def _float_column(session: Session, side: int, position: int) -> Column | None:
    name = f"output_{position}.npy"
    blob = session.sides[side].float_files.get(name)
    return Column(name, arrays.open_npy(session.artifacts.blobs.path(blob), name)) if blob else None


def on_launches(session: Session, launches: Launches) -> Changes:
    lent = f"A's own inputs, which B took for {', '.join(launches.lent[:10])}"
    changes = Changes(1, lent if launches.lent else "the workloads' own inputs")
    pairs = _pairs(session, changes)
    if not (pairs or changes.unpaired or _are_the_same_program(session)):
        changes.unpaired.append("Neither side saves an output. Give one a `dst`.")
    for pair in pairs:
        a, b = pair
        own, other = launches.a.outputs / (a.dst or ""), launches.b.outputs / (b.dst or "")
        floats = None if launches.lent or launches.misfits else _example_floats(session, pair)
        try:
            changes.compare(pair, iter([((real_values(a, own), real_values(b, other)), floats)]))
        except InputError:  # its format is unknown, or it is missing
            if not (own.is_file() and other.is_file() and filecmp.cmp(own, other, shallow=False)):
                changes.changed[b.position] = f"B's {b} is not A's, byte for byte."
        if b.position in changes.changed and not floats and _is_as_a_expects(session, pair, other):
            del changes.changed[b.position]
    if changes.changed or changes.unpaired:
        changes.unpaired += [f"The inputs could not be made equal: {why}" for why in launches.misfits]
    return changes


def _example_floats(session: Session, pair: Pair) -> _Both | None:
    own, other = (_example_float(session, position, port) for position, port in enumerate(pair))
    return None if own is None or other is None else (own, other)


def _example_float(session: Session, position: int, port: Port) -> Values | None:
    workload = session.workloads[position]
    record = evaluation.boundary_of(workload).record
    # The expected outputs are dropped when an input is changed, and then these do not hold either.
    if record is None or port.dst not in workload.expected:
        return None
    if saved := session.sides[position].export_files.get(f"float/{port.uid}.npy"):
        return real_values(port.as_real(), session.artifacts.blobs.path(saved))
    return real_values(port, workload.expected[port.dst]) if record.precision.startswith("fp") else None


def _is_as_a_expects(session: Session, pair: Pair, path: Path) -> bool:
    """Says whether B's output would pass as A's, since A's own tolerance says what rounding can explain."""
    workload, dst = session.workloads[0], pair[0].dst or ""
    if dst not in workload.expected or not equal_inputs.are_stored_alike(*pair):
        return False
    return outputs.check_one(path, dst, workload.expected[dst], workload.info)["passed"] is True


def _are_the_same_program(session: Session) -> bool:
    a, b = session.sides
    return (a.workload, a.runner) == (b.workload, b.runner)
