"""Pairs the ports of a comparison's sides, and gives B the inputs of A where they share no data set."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nxlab.errors import InputError
from nxlab.jobs.kinds.output_checks import FIRST_ITERATION
from nxlab.jobs.kinds.session import Launched, Session
from nxlab.jobs.quality import evaluation, launching
from nxlab.quality.output_values import real_values
from nxlab.runtimes.interface import NamedFile
from nxlab.workloads.folders import suffix
from nxlab.workloads.ports import Boundary, MisfitError, Port
from nxlab_agent.contract import Launch, Payload

Pair = tuple[Port, Port]  # A's and B's

_DATA_FIRST = ("image", "tensor", "buffer")


@dataclass(frozen=True)
class Launches:
    """These are one launch of each side, on inputs that are equal as far as they can be."""

    a: Launched
    b: Launched
    lent: list[str] = field(default_factory=list)  # the inputs of B that took A's values
    misfits: list[str] = field(default_factory=list)  # why others could not


def are_compared(session: Session) -> bool:
    options = session.options
    return not options.get("timing_only") and "outputs" in options.get("only_metrics", ["outputs"])


def share_samples(session: Session) -> bool:
    a, b = ((side.dataset_files, side.subject.get("feed") or []) for side in session.sides)
    return bool(a[0]) and a == b


def paired(a: Boundary, b: Boundary, ports: Callable[[Boundary], Sequence[Port]]) -> list[Pair]:
    """A model's ports are paired by position, and a scenario's by name, unless they were renamed and no more."""
    own, other = ports(a), ports(b)
    key: Callable[[Port], object] = _name
    if (
        a.is_model
        or b.is_model
        or (set(map(_name, own)) != set(map(_name, other)) and len(own) == len(other))
    ):
        key = _position
    firsts = {key(port): port for port in reversed(own)}
    is_mixed = (a.record is None) != (b.record is None)
    return [_in_one_form(firsts[key(port)], port, is_mixed) for port in other if key(port) in firsts]


def _name(port: Port) -> str:
    return port.dst or port.uid


def _position(port: Port) -> int:
    return port.position


def _in_one_form(a: Port, b: Port, is_mixed: bool) -> Pair:
    """Real values are read alike only where both sides say what they are."""
    if is_mixed and (a.format, a.stored_shape) == (b.format, b.stored_shape):
        known = a if a.scale or a.is_transposed else b
        form = {"scale": known.scale, "zero_point": known.zero_point, "is_transposed": known.is_transposed}
        return dataclasses.replace(a, **form), dataclasses.replace(b, **form)  # type: ignore[arg-type]
    if a.prefers_channels_first != b.prefers_channels_first and a.shape != b.shape:
        turned = [
            dataclasses.replace(port, is_transposed=True)
            if len(port.shape) == 4 and not port.prefers_channels_first
            else port
            for port in (a, b)
        ]
        return turned[0], turned[1]
    return a, b


def are_stored_alike(a: Port, b: Port) -> bool:
    keys = ("kind", "format", "stored_shape", "is_transposed", "scale", "zero_point")
    return all(getattr(a, key) == getattr(b, key) for key in keys)


def launch(session: Session) -> Launches | None:
    """Gives untimed launches, or None if the outputs are not compared or a data set gives the inputs."""
    if not are_compared(session) or share_samples(session):
        return None
    own = [_own_launch(session, position) for position in range(2)]
    if not (unequal := _unequal(session)):
        return Launches(own[0], own[1])
    with session.artifacts.scratch() as scratch:
        payload, lent, misfits = _lent(session, unequal, scratch)
        if lent:
            own[1] = _once(session, 1, payload)
    if lent and session.workloads[0].info.carried_state != "none" and own[0].launch.iterations > 1:
        own[0] = _once(session, 0, session.workloads[0].payload)
    return Launches(own[0], own[1], lent, misfits)


def _own_launch(session: Session, position: int) -> Launched:
    """Outputs that carry state are comparable only after the same number of iterations."""
    firsts = [one for one in session.launched if one.launch.name.endswith(FIRST_ITERATION)]
    return firsts[position] if len(firsts) == 2 else launching.timed_launch(session, position)


def _once(session: Session, position: int, payload: Payload) -> Launched:
    name = f"{'ab'[position]}-on-inputs-of-a"
    command = session.workloads[position].runtime.command(payload, 1)
    once = Launch(name, payload, command, session.plan["timeout_s"], keep_outputs=True)
    return session.run(session.sides[position].runner, [once], keep_hot=True)[0]


def _sources(session: Session, position: int) -> dict[str, Path | None]:
    """Finds each resource's file, by uid. A resource without one holds zeros."""
    workload = session.workloads[position]
    return {
        uid: workload.files[entry.fields["src"]].path if "src" in entry.fields else None
        for uid, entry in evaluation.scenario_of(workload).resources.items()
    }


def _unequal(session: Session) -> list[Pair]:
    """Finds the inputs that B is to take from A.

    A scenario cannot tell its data from its weights and settings. Unless it plainly has another example, and in
    any smaller buffer, a difference is part of what is being compared.
    """
    a, b = map(evaluation.boundary_of, session.workloads)
    own, other = _sources(session, 0), _sources(session, 1)
    pairs = paired(a, b, lambda boundary: boundary.inputs)
    # Stored files are named by their content.
    unequal = [
        (x, y)
        for x, y in pairs
        if not (own[x.uid] == other[y.uid] and are_stored_alike(x, y)) and not _is_one_example(session, x, y)
    ]
    if not unequal or (a.is_model and b.is_model):
        return unequal
    size = max(port.size for port, _ in pairs)
    kept = [x for x, y in pairs if own[x.uid] and (x, y) not in unequal]
    if not is_another_example([port for port, _ in unequal if port.size == size], kept):
        return []
    return [pair for pair in unequal if pair[0].kind != "buffer" or pair[0].size == size]


def is_another_example(largest: Sequence[Port], kept: Sequence[Port]) -> bool:
    """Takes those of the largest inputs that differ, and the inputs whose files are the same.

    Weights may be larger than the data. So what differs must be likelier to be data than anything that does not.
    """
    return any(all(_DATA_FIRST.index(x.kind) < _DATA_FIRST.index(y.kind) for y in kept) for x in largest)


def _is_one_example(session: Session, *ports: Port) -> bool:
    """Two exports may hold the same real values at different scales."""
    found = {
        side.export_files.get(f"float/input_{port.position}.npy") if workload.expected else None
        for side, workload, port in zip(session.sides, session.workloads, ports, strict=True)
    }
    return len(found) == 1 and None not in found


def _lent(session: Session, pairs: Sequence[Pair], scratch: Path) -> tuple[Payload, list[str], list[str]]:
    """Returns B's payload with A's inputs, the names of those inputs, and why any of them do not fit."""
    workload, sources = session.workloads[1], _sources(session, 0)
    given: dict[str, NamedFile | None] = {}
    endings = {
        uid: entry.fields.get("src", "")
        for uid, entry in evaluation.scenario_of(session.workloads[0]).resources.items()
    }
    lent, misfits = [], []
    for number, (a, b) in enumerate(pairs):
        source, ending = sources[a.uid], suffix(endings[a.uid])
        if not are_stored_alike(a, b):
            try:
                real = (
                    real_values(a, source)
                    if source
                    else a.real(np.zeros([dim or 1 for dim in a.stored_shape]))
                )
                np.save(source := scratch / f"{number}.npy", b.stored(b.arranged(real)))
            except (MisfitError, InputError) as error:
                misfits.append(f"A's {a} {error}." if isinstance(error, MisfitError) else error.message)
                continue
            ending = ".npy"
        given[b.uid] = NamedFile(f"{number}{ending}", source) if source else None
        lent.append(b.name)
    return workload.runtime.with_inputs(workload.payload, given, scratch), list(dict.fromkeys(lent)), misfits
