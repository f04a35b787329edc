"""Checks that a file is what its resource says, and puts it in the form that the runner reads."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from nxlab import limits
from nxlab.errors import InputError
from nxlab.runtimes.interface import NamedFile
from nxlab.userfiles import did_you_mean, read_start
from nxlab.workloads import arrays, images, shaders, vgf
from nxlab.workloads.folders import Folder, clean, fold, refuse_clashes, suffix
from nxlab.workloads.graphs import Shape, dims_of, fits
from nxlab.workloads.info import Settings, load_settings
from nxlab.workloads.scenario import EXPECTED, PLACEHOLDER, SETTINGS, Entry, Scenario

_SPIRV_MAGIC = b"\x03\x02\x23\x07"


class Contents:
    """Files that have to change are written into `scratch`; the others are passed on as they are."""

    def __init__(self, folder: Folder, scratch: Path) -> None:
        scratch.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._scratch = Path(tempfile.mkdtemp(dir=scratch))
        self._count = 0
        self._generated_bytes = 0
        self._shader_bytes = 0
        self._reordered: dict[Path, Path] = {}

    def write(self, content: bytes) -> Path:
        path = self._new_path()
        path.write_bytes(content)
        return path

    def save(self, values: arrays.Values) -> Path:
        path = self._new_path()
        with path.open("wb") as stream:
            np.save(stream, values)
        return path

    def generate(self, resource: Entry, shape: Sequence[int], seed: int) -> Path:
        vk_format = resource.fields.get("format", "VK_FORMAT_R8_UINT")
        if not (dtypes := arrays.dtypes_of(vk_format)):
            raise InputError(f"{resource.where}: nxlab cannot make values of {vk_format}. Give --input.")
        array = arrays.Array(self._new_path(), 0, tuple(shape), dtypes[0])
        self._generated_bytes += array.size_bytes
        if self._generated_bytes > limits.MAX_GENERATED_BYTES:
            raise InputError(
                f"{resource.where}: an input of {arrays.describe(shape)} is past the limit of"
                f" {limits.in_units(limits.MAX_GENERATED_BYTES)} for generated inputs. Check --shape, or give --input."
            )
        values = arrays.seeded(array.size_bytes // array.dtype.itemsize, vk_format, seed)
        arrays.write_npy(array.path, shape, array.dtype, values)
        return array.path

    def source(self, resource: Entry, file: NamedFile) -> Path:
        """Gives the file to ship for a resource's `src`."""
        if resource.is_shader_source:
            content = shaders.inline(resource, file.path, file.name, self._folder).content
            self._shader_bytes += len(content)
            if self._shader_bytes > limits.MAX_ALL_SHADERS_BYTES:
                limit = limits.in_units(limits.MAX_ALL_SHADERS_BYTES)
                raise InputError(
                    f"{resource.where}: the shaders with their includes are past the limit of {limit}."
                )
            return self.write(content)
        if resource.kind in ("tensor", "graph_constant", "buffer", "raw_data"):
            return self._array(resource, file)
        if resource.kind == "image":
            return self._image(resource, file, suffix(file.name))
        start = read_start(file.path, len(_SPIRV_MAGIC), file.name)
        if resource.kind == "graph":
            vgf.check_header(file.path, file.name)
        elif resource.kind == "shader" and (start != _SPIRV_MAGIC or file.path.stat().st_size % 4):
            raise InputError(
                f"{file.name} is not SPIR-V, as {resource.where} says. For source code, set 'type' to GLSL or HLSL."
            )
        return file.path

    def expected(self, resource: Entry, file: NamedFile) -> Path:
        """Gives the file to keep as the expected value of a resource's `dst`."""
        if resource.kind == "image":
            return self._image(resource, file, suffix(resource.fields["dst"]))
        return self._array(resource, file) if resource.kind in ("tensor", "buffer") else file.path

    def _new_path(self) -> Path:
        self._count += 1
        return self._scratch / str(self._count)

    def _array(self, resource: Entry, file: NamedFile, shape: Shape | None = None) -> Path:
        array = arrays.open_npy(file.path, file.name)
        if resource.kind == "buffer" and array.size_bytes != resource.fields["size"]:
            raise InputError(
                f"{file.name} holds {array.size_bytes} bytes of data, but {resource.where} has a size of"
                f" {resource.fields['size']}. Correct the one that is wrong."
            )
        if resource.kind not in ("buffer", "raw_data"):
            shape = dims_of(resource) if shape is None else shape
            dtypes = arrays.dtypes_of(resource.fields["format"])
            is_right_type = not dtypes or array.dtype in dtypes
            if not is_right_type or not fits(array.shape, shape):
                cure = (
                    "Save it with that shape" if is_right_type else f"Convert its values to {dtypes[0].name}"
                )
                raise InputError(
                    f"{file.name} is {arrays.describe(array.shape, array.dtype)}, but {resource.where} is"
                    f" {arrays.describe(shape, dtypes[0] if dtypes else None)} ({resource.fields['format']}). {cure}."
                )
        if array.is_plain:
            return file.path
        if file.path not in self._reordered:
            self._reordered[file.path] = self._new_path()
            arrays.write_npy(self._reordered[file.path], array.shape, array.dtype, array.chunks())
        return self._reordered[file.path]

    def _image(self, resource: Entry, file: NamedFile, container: str) -> Path:
        _, width, height, _ = resource.fields["dims"]
        if container == ".npy":
            return self._array(resource, file, (1, height, width, None))
        if container not in (".png", ".dds"):
            raise InputError(f"{resource.where}: {file.name} should be a .png, .dds or .npy file.")
        image = (images.open_png if container == ".png" else images.open_dds)(file.path, file.name)
        if (image.width, image.height) != (width, height):
            raise InputError(
                f"{file.name} is {image.width}×{image.height} pixels, but {resource.where} is {width}×{height}."
                " Correct the one that is wrong; an image's 'dims' are [1, width, height, 1]."
            )
        return file.path


def outputs_of(scenario: Scenario, notes: list[str]) -> dict[str, Entry]:
    """Finds the scenario's outputs by `dst`, which is rewritten in its clean form."""
    outputs: list[tuple[str, Entry]] = []
    for resource in scenario.resources.values():
        if (dst := resource.path("dst")) is None:
            continue
        if PLACEHOLDER in dst:
            raise InputError(
                f"{resource.where}: 'dst' is still the placeholder {dst}. Name a file there, such as"
                " output.npy, or remove the key."
            )
        if dst == "." or resource.fields["dst"].endswith(("/", "\\")):
            raise InputError(f"{resource.where}: 'dst' names a folder. Name a file.")
        if resource.kind == "image" and suffix(dst) not in (".png", ".dds"):
            raise InputError(f"{resource.where}: the runner saves an image as .png or .dds, not as {dst}.")
        resource.fields["dst"] = dst
        outputs.append((dst, resource))
    refuse_clashes([dst for dst, _ in outputs], scenario.name)
    if not outputs:
        notes.append(
            "The scenario saves no output, so none can be checked. To check one, give it a `dst`, and put"
            f" its right value in {EXPECTED}/ under that name."
        )
    return dict(outputs)


def expected_files(
    outputs: Mapping[str, Entry], folder: Folder, changed_by: str | None, notes: list[str]
) -> dict[str, NamedFile]:
    """Finds the expected values, by `dst`. `changed_by` is the option, if any, that made them wrong."""
    found = {dst: key for dst in outputs if (key := folder.find(f"{EXPECTED}/{dst}"))}
    if found and changed_by:
        notes.append(f"The expected outputs were dropped because {changed_by} changed an input.")
        return {}
    top = folder.locate(EXPECTED)
    spare = sorted(set(folder.walk(top)) - set(found.values())) if top else []
    if spare and not changed_by and (lacking := [dst for dst in outputs if dst not in found]):
        raise InputError(
            f"{spare[0]} is not named after any output, and there is no {EXPECTED}/{lacking[0]}."
            " Rename it if it is that output's right value, or else remove it."
        )
    return {dst: NamedFile(key, folder.path(key)) for dst, key in found.items()}


def read_settings(outputs: Mapping[str, Entry], folder: Folder, scenario_name: str) -> Settings:
    key = folder.find(SETTINGS)
    if not key:
        return Settings()
    loaded = load_settings(folder.path(key), key)
    by_name = {fold(dst): dst for dst in outputs}
    tolerances = {}
    for written, tolerance in loaded.output_tolerances.items():
        dst = by_name.get(fold(clean(written, key)))
        if dst is None:
            raise InputError(
                f'{key}: [tolerance."{written}"] names no output of {scenario_name}.'
                + did_you_mean(written, outputs)
            )
        tolerances[dst] = tolerance
    return loaded.model_copy(update={"output_tolerances": tolerances})
