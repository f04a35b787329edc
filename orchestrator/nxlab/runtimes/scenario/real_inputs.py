"""Lets --input take images and real values, by turning them into what the runner reads."""

import posixpath
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from nxlab.errors import InputError
from nxlab.runtimes.interface import NamedFile
from nxlab.runtimes.scenario.contents import Contents
from nxlab.workloads import arrays, graphs, images, options
from nxlab.workloads.arrays import Values
from nxlab.workloads.dataset_sources import IMAGE_SUFFIXES
from nxlab.workloads.folders import suffix
from nxlab.workloads.ports import BYTE_LEVEL, NOTED_CLIPPING, REFUSED_CLIPPING, Boundary, MisfitError, Port
from nxlab.workloads.scenario import Entry, Scenario


@dataclass(frozen=True)
class RealInputs:
    scenario: Scenario
    boundary: Boundary
    contents: Contents
    notes: list[str]

    def files(
        self, inputs: Mapping[str, NamedFile], aliases: Mapping[str, str], replaced: Collection[str]
    ) -> Iterator[tuple[Entry, NamedFile]]:
        """Gives each resource that --input sets. A file that needs no change, or is wrong otherwise, is as given."""
        chosen = [(self._choose(word, aliases), file) for word, file in inputs.items()]
        named = {*replaced, *(port.uid for port, _ in chosen)}
        for port, file in chosen:
            twins = self._twins(port, named)
            try:
                is_stored = self._is_stored(port, file)
                if is_stored:
                    yield self.scenario.resources[port.uid], file
                if is_stored and not (twins and _holds(port, file)):
                    continue
                real = port.real(_read(file)) if is_stored else self._real(port, file)
                for one in twins if is_stored else [port, *twins]:
                    yield self.scenario.resources[one.uid], self._stored(one, real, file)
            except MisfitError as error:
                raise InputError(f"--input: {file.name} {error}.") from None

    def twins_of(
        self, uid: str, file: NamedFile, given: Collection[str]
    ) -> Iterator[tuple[Entry, NamedFile]]:
        """Finds the other entries of an input whose stored values --replace gives."""
        for port in (one for one in self.boundary.inputs if one.uid == uid):
            if (twins := self._twins(port, given)) and _holds(port, file):
                try:
                    for one in twins:
                        yield (
                            self.scenario.resources[one.uid],
                            self._stored(one, port.real(_read(file)), file),
                        )
                except MisfitError as error:
                    raise InputError(f"--replace: {file.name} {error}.") from None

    def _twins(self, port: Port, given: Collection[str]) -> list[Port]:
        """A model's input may enter the graph twice, quantised in two ways."""
        return [one for one in self.boundary.inputs if one.position == port.position and one.uid not in given]

    def _choose(self, word: str, aliases: Mapping[str, str]) -> Port:
        """Finds an input by all that a scenario calls it, or by the model's name or position for it."""
        ports = {port.uid: port for port in self.boundary.inputs}
        firsts = {port.position: port for port in reversed(self.boundary.inputs)}.values()
        if not word and len(firsts) == 1:
            return self.boundary.inputs[0]
        names = {str(port.position): port.uid for port in firsts} | {port.name: port.uid for port in firsts}
        names = {**aliases, **names} if self.boundary.record else {**names, **aliases}
        entries = [self.scenario.resources[uid] for uid in ports]
        return ports[options.choose(word, entries, "--input", names).uid]

    def _is_stored(self, port: Port, file: NamedFile) -> bool:
        ending = suffix(file.name)
        # The runner copies a PNG's RGBA bytes into the image, whatever the image's format.
        takes_png = not port.is_bgr and port.shape[-1:] == (4,) and port.dtype in (np.uint8, np.int8)
        if port.kind == "image" and (ending == ".dds" or (ending == ".png" and takes_png)):
            return True
        if port.kind == "buffer" or (port.dtype is None and ending not in IMAGE_SUFFIXES):
            return True
        if ending in IMAGE_SUFFIXES:
            return False
        # Only an export says what real values are. Integers are stored values, but TOSA has no int64.
        dtype = arrays.open_npy(file.path, file.name).dtype
        is_real = dtype.kind == "f" or (dtype == np.int64 and port.is_plain_integer)
        is_known = self.boundary.record or port.scale or port.prefers_channels_first
        return not (is_real and is_known) or _holds(port, file)

    def _real(self, port: Port, file: NamedFile) -> Values:
        if suffix(file.name) not in IMAGE_SUFFIXES:
            return _arranged(port, file)
        header = images.photo_header(file.path, file.name)
        return port.from_picture(images.read_photo(file.path, file.name, images.common_mode([header])))

    def _stored(self, port: Port, real: Values, file: NamedFile) -> NamedFile:
        if (share := port.clipped(real) / real.size) >= NOTED_CLIPPING:
            said = f"{port.clipping(share, file.name)}, and are clipped. Scale them as the model expects."
            if share * real.size > REFUSED_CLIPPING * np.count_nonzero(real) and real.max() > BYTE_LEVEL:
                raise InputError(f"--input: {said}")
            self.notes.append(said)
        return NamedFile(f"{posixpath.splitext(file.name)[0]}.npy", self.contents.save(port.stored(real)))


def _holds(port: Port, file: NamedFile) -> bool:
    """Says whether the file has the tensor's own type and shape."""
    array = arrays.open_npy(file.path, file.name)
    return array.dtype == port.dtype and graphs.fits(array.shape, port.stored_shape)


def _arranged(port: Port, file: NamedFile) -> Values:
    # The shape first, so that a huge file is refused unread.
    port.arranged(np.broadcast_to(0, arrays.open_npy(file.path, file.name).shape))
    values = port.arranged(_read(file))
    if not np.isfinite(values).all():
        raise MisfitError("holds NaN or infinity")
    return values


def _read(file: NamedFile) -> Values:
    array = arrays.open_npy(file.path, file.name)
    return np.concatenate(list(array.chunks())).reshape(array.shape)
