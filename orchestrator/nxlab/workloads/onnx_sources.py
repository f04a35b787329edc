"""The files in which an .onnx keeps its weights. Standard library only: it runs in the client."""

import mmap
import re
from pathlib import Path

from nxlab import limits
from nxlab.errors import InputError
from nxlab.workloads.folders import Folder, clean

_MAX_PROTOBUF_BYTES = 2 * limits.GIB
# Protobuf's encoding of the entry {key: "location", value: NAME}, up to the length of NAME.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x03])")


def files_of_onnx(path: Path, entry: str, folder: Folder) -> set[str]:
    """One that is missing is left for the export to report."""
    if (size := path.stat().st_size) > _MAX_PROTOBUF_BYTES:
        raise InputError(
            f"{entry} is {limits.in_units(size)}, and ONNX's own limit for one file is 2 GiB. Save it with"
            " save_as_external_data=True."
        )
    names = set()
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for end, length in [(found.end(), found[1]) for found in _LOCATION.finditer(content)]:
            size = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(length))
            names.add(content[end : end + size].decode(errors="replace"))
    return {key for name in names if (key := folder.find(clean(name, entry)))}
