"""Small workloads of our own, and the way from a folder to a prepared workload."""

import hashlib
import json
import shutil
import struct
from pathlib import Path

from nxlab.runtimes.scenario.prepare import prepare
from nxlab.workloads.sources import gather

SHARPEN = Path(__file__).parents[2] / "examples/sharpen"
BLEND = SHARPEN.with_name("blend")
DATA = Path(__file__).parents[1] / "data"
VGFS = DATA / "vgf"


def prepared(path, scratch, **options):
    """As the lab sees it: every upload is a blob with no telling name."""
    source = gather(Path(path))
    scratch.mkdir(exist_ok=True)
    blobs = {key: Path(shutil.copy(file, scratch / sha256(file))) for key, file in source.files.items()}
    return prepare(blobs, source.entry, scratch, **options)


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def hashes(workload):
    return {key: sha256(path) for key, path in workload.files.items()}


def resources_of(document):
    return {fields["uid"]: fields for item in document["resources"] for fields in item.values()}


def edit_scenario(folder, change):
    """Calls `change(document, resources by uid)` and saves the result."""
    document = json.loads((folder / "scenario.json").read_text())
    change(document, resources_of(document))
    (folder / "scenario.json").write_text(json.dumps(document))


def set_fields(folder, uid, /, **fields):
    edit_scenario(folder, lambda _, resources: resources[uid].update(fields))


def dds_bytes(pixels, dxgi_format):
    """`pixels` is by row and column."""
    height, width = pixels.shape[:2]
    header = struct.pack("<7I44x", 124, 0x100F, height, width, pixels[0].nbytes, 1, 1)
    header += struct.pack("<2I4s20xI16x5I", 32, 4, b"DX10", 0x1000, dxgi_format, 3, 0, 1, 0)
    return b"DDS " + header + pixels.tobytes()
