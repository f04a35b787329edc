"""Lets --input take images and real values, by turning them into what the runner reads."""

import posixpath
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nxlab.errors import InputError
from nxlab.workloads import arrays, graphs, options, vgf
from nxlab.workloads.contents import NamedFile
from nxlab.workloads.dataset_files import read_image
from nxlab.workloads.dataset_sources import IMAGE_SUFFIXES
from nxlab.workloads.folders import suffix
from nxlab.workloads.ports import Boundary, MisfitError, Port
from nxlab.workloads.scenario import Scenario
from nxlab.workloads.sources import kind_of


def converted(
    files: Mapping[str, Path], entry: str, inputs: Mapping[str, NamedFile], scratch: Path
) -> dict[str, NamedFile]:
    """`inputs` as `prepare` takes them. What needs no change, or is wrong in another way, is left for it."""
    if not inputs or entry not in files or kind_of(entry) == "model":
        return dict(inputs)
    if kind_of(entry) == "vgf":
        scenario = graphs.scenario_for(vgf.read(files[entry], entry), entry)
    else:
        scenario = Scenario.load(files[entry], entry)
    top = posixpath.dirname(entry)
    beside = {posixpath.basename(key): path for key, path in files.items() if posixpath.dirname(key) == top}
    ports = {port.uid: port for port in Boundary.of(scenario, beside).inputs}
    names = {port.name: uid for uid, port in ports.items()}
    result = {}
    for number, (word, file) in enumerate(inputs.items()):
        try:
            uid = options.choose(word, [scenario.resources[uid] for uid in ports], "--input", names).uid
        except InputError:
            result[word] = file
        else:
            key = uid if word in names and uid not in inputs else word
            result[key] = _converted(ports[uid], file, scratch / f"real-{number}.npy")
    return result


def _converted(port: Port, file: NamedFile, target: Path) -> NamedFile:
    ending = suffix(file.name)
    if port.kind == "buffer" or port.dtype is None or (port.kind == "image" and ending in (".png", ".dds")):
        return file
    try:
        if ending in IMAGE_SUFFIXES:
            values = port.from_picture(read_image(file.path, file.name))
        else:
            array = arrays.open_npy(file.path, file.name)
            is_as_stored = array.dtype == port.dtype and graphs.fits(array.shape, port.stored_shape)
            # Only an export says what real values are. Integers are stored values, as in any scenario.
            if array.dtype.kind != "f" or is_as_stored or not (port.scale or port.prefers_channels_first):
                return file
            values = port.arranged(np.concatenate(list(array.chunks())).reshape(array.shape))
            if not np.isfinite(values).all():
                raise MisfitError("holds NaN or infinity")
        np.save(target, port.stored(values))
    except MisfitError as error:
        raise InputError(f"--input: {file.name} {error}.") from None
    return NamedFile(f"{posixpath.splitext(file.name)[0]}.npy", target)
