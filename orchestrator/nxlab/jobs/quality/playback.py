"""Draws a sequence's frames at full size, when they are asked for, from the values that the job kept."""

import base64
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nxlab.documents.results import Reel
from nxlab.errors import InputError
from nxlab.jobs.library import Library
from nxlab.jobs.quality import kept_outputs
from nxlab.jobs.quality.evaluation import Evaluation
from nxlab.limits import MIB
from nxlab.quality import pictures
from nxlab.quality.scores import Levels
from nxlab.quality.tally import as_pictures, levels_of
from nxlab.store import attempts, jobs
from nxlab.workloads.arrays import Values
from nxlab.workloads.ports import Port

_EMBEDDED_BYTES = 48 * MIB  # in a report that stands alone
_MOST_OUTPUTS = 2


@dataclass(frozen=True)
class _Track:
    title: str
    port: Port
    read: Callable[[int], Values]


@dataclass(frozen=True)
class _Film:
    """A film holds one output's frames, as each of its tracks has them."""

    tracks: dict[str, _Track]
    levels: Levels
    frames: int
    starts: tuple[int, ...]

    def png(self, track: str, frame: int) -> bytes:
        one = self.tracks[track]
        return pictures.whole(as_pictures(one.port, one.read(frame))[0], self.levels)


def reels(library: Library, job: str, attempt: str, *, address: str | None) -> Iterator[Reel]:
    """Describes each film for the player. With no `address` for the frames, the first of them are embedded."""
    films = _films(library, job, attempt)
    for position, film in films.items():
        yield {
            "output": position,
            "frames": film.frames,
            "starts": list(film.starts),
            "tracks": {key: track.title for key, track in film.tracks.items()},
            "address": address and f"{address}/{attempt}/{position}",
            "embedded": [] if address else _embedded(film, _EMBEDDED_BYTES // len(films)),
        }


def frame(library: Library, job: str, attempt: str, output: int, track: str, number: int) -> bytes:
    film = _films(library, job, attempt).get(output)
    if film is None or track not in film.tracks or not 0 <= number < film.frames:
        raise InputError(f"Job {job} has no such frame. Its page plays those that it has.", "not-found")
    return film.png(track, number)


def _embedded(film: _Film, budget: int) -> list[dict[str, str]]:
    found = []
    for number in range(film.frames):
        row = {track: base64.b64encode(film.png(track, number)).decode() for track in film.tracks}
        if (budget := budget - sum(map(len, row.values()))) < 0:
            break
        found.append(row)
    return found


def _films(library: Library, job: str, attempt: str) -> dict[int, _Film]:
    with library.database.read() as connection:
        found = attempts.find(connection, attempt)
    if found is None or found.job_id != job or found.finished_at is None:
        return {}
    return _opened(_Key(library.artifacts.jobs / job / attempt, library))


@dataclass(frozen=True)
class _Key:
    folder: Path
    library: Library

    def __hash__(self) -> int:
        return hash(self.folder)


@functools.lru_cache(maxsize=8)
def _opened(key: _Key) -> dict[int, _Film]:
    """It is kept, because opening hashes all the outputs and a player asks for many frames a second."""
    with key.library.database.read() as connection:
        job = jobs.get(connection, key.folder.parent.name)
    labels = ("a", "b") if job.sides[1:] else ("",)
    films: dict[int, _Film] = {}
    # B comes first, so that a comparison's target and float frames are B's.
    for label, side in reversed(list(zip(labels, job.sides, strict=True))):
        if not (side.subject.get("feed") and (chunks := kept_outputs.chunks(key.folder, label))):
            continue
        # A player needs none of the job's scores, and an earlier release allowed bounds that are now refused.
        found = Evaluation.of(key.library.artifacts.blobs, side, key.library.get(side.workload or ""), {})
        data, shown = (
            found.data,
            [one for one in found.outputs if one.is_image and chunks.has(one.port.position)],
        )
        if label == "a" and side.dataset_files != job.sides[1].dataset_files:
            continue  # Its frames are other ones.
        for output in [one for one in shown if one.has_target][:_MOST_OUTPUTS] or shown[:1]:
            port, position = output.port, output.port.position
            if None in port.shape:
                port = port.with_shape_of(chunks.read(position, 0).shape)
            if position not in films:
                tracks = (
                    {"target": _Track("target", port, functools.partial(data.target, port))}
                    if output.has_target
                    else {}
                )
                if position in found.floats:
                    tracks["float"] = _Track(
                        f"float {label.upper()}".strip(), port, found.floats[position].__getitem__
                    )
                levels = levels_of(port, job.options.get("score_range"))
                films[position] = _Film(tracks, levels, data.dataset.samples, data.starts)
            device = _Track(label.upper() or "device", port, functools.partial(chunks.read, position))
            films[position].tracks[label or "device"] = device
    return films
