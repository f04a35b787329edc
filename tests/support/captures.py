"""Writes synthetic neural-statistics captures, and works out their totals in plain Python.

    segment = captures.segment_of(spirv, random.Random(1), dispatches=range(5, 8))
    written = captures.write(folder, [segment])
    written.totals[5], written.chains[5]["chain/segment_0/700"], written.dispatch_folders[5]

Captures are awkward on purpose: cores with several tasks, gaps between tasks, stripes that are listed out
of order or not at all, chains that span stripes, and cascades that span chains.
"""

import json
import struct
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

TOSA_NAMES = {1: "AvgPool", 2: "Conv2D", 4: "DepthwiseConv2D", 10: "Clamp", 14: "Add", 65: "Rescale"}
TOSA_NAMES |= {30: "Table", 60: "Transpose"}
FIRST_CHAIN = 700


@dataclass
class Segment:
    spirv: bytes
    chains: list  # each a list of (operator type, debug label)
    stripes: dict  # stripe id -> position in `chains`
    tasks: dict  # executed index -> stripe id -> {slot in the block: words}
    number: int | None = None  # its index in the VGF, where that is not its position in the capture
    shares_pipeline: bool = False  # a further session of the segment before it


@dataclass
class Written:
    root: Path
    totals: Counter = field(default_factory=Counter)  # by executed index
    chains: dict = field(default_factory=lambda: defaultdict(Counter))  # by executed index, then MLIA's id
    dispatch_folders: dict = field(default_factory=lambda: defaultdict(list))  # by executed index


def block_shape(gpu, mode):
    """Words in a task, and tasks in a block."""
    is_g1 = gpu.startswith("Mali-G1")
    return ((32 if is_g1 else 64), 256) if mode else (16, 512 if is_g1 else 1024)


def operators_of(spirv):
    """(type, label) of each TOSA operator, labelled by SPIR-V id as the driver does."""
    operators, tosa, at = [], None, 20
    while at < len(spirv):
        opcode, count = struct.unpack_from("<HH", spirv, at)
        words = struct.unpack_from(f"<{count - 1}I", spirv, at + 4)
        if opcode == 11 and spirv.startswith(b"TOSA", at + 8):
            tosa = words[0]
        elif opcode == 12 and words[2] == tosa:
            kind = TOSA_NAMES.get(words[3], f"Tosa{words[3]}")
            operators.append((kind, f"TOSA{kind.upper()}_spirv_id_{words[1]}"))
        at += 4 * count
    return operators


def segment_of(spirv, rng, *, gpu="Mali-G2", mode=1, dispatches=(0,), stripes=None, tasks=12, **more):
    """Random counters for real SPIR-V, or for invented operators if `spirv` is None."""
    operators = operators_of(spirv) if spirv else [("Conv2D", f"layer{n}") for n in range(stripes or 4)]
    chains = []
    for operator in operators:
        if chains and operator[0] in ("Rescale", "Clamp"):
            chains[-1].append(operator)
        else:
            chains.append([operator])
    count = stripes or len(chains) + 2
    ids = rng.sample(range(count if stripes else count + 2), count)
    owners = {stripe: position % len(chains) for position, stripe in enumerate(ids)}
    words, slots = block_shape(gpu, mode)

    def task():
        counters = [rng.randrange(1, 50_000) for _ in range(words)]
        return [rng.choice((0, 1, 2, 7)), *counters[1:]] if mode else counters

    counted = {
        index: {stripe: {slot: task() for slot in rng.sample(range(slots), tasks)} for stripe in ids}
        for index in dispatches
    }
    return Segment(spirv or b"\0", chains, owners, counted, **more)


def stripe_cycles(tasks, mode):
    if mode == 0:
        return sum(map(sum, tasks.values()))
    by_core = Counter()
    for words in tasks.values():
        by_core[words[0]] += words[1]
    return max(by_core.values(), default=0)


def write(
    root,
    segments,
    *,
    gpu="Mali-G2",
    mode=1,
    framed=True,
    text_info=False,
    short_last_block=False,
    warnings=("synthetic: written by a test",),
    first_chain=FIRST_CHAIN,
):
    written = Written(Path(root))
    files = _Files(written.root, framed)
    pipelines, dispatch_id = [], 0
    for position, segment in enumerate(segments):
        if not segment.shares_pipeline:
            pipelines.append(_pipeline(files, len(pipelines), segment, text_info, first_chain))
        pipeline = pipelines[-1]
        folder = f"pipeline_{pipeline['id']:06d}/session_{position:06d}"
        dispatches = []
        for index, stripes in segment.tasks.items():
            here = f"{folder}/dispatch_{dispatch_id:06d}"
            content = _statistics(stripes, gpu, mode, short_last_block)
            dispatch = {
                "id": dispatch_id,
                "session_id": position,
                "executed_index": index,
                "diagnostic_command_buffer_handle": None,
                "artifacts": [
                    files.artifact(f"{here}/statistics_mode{mode}.bin", "dispatch_statistics", content)
                ],
            }
            dispatches.append(files.document(f"{here}/dispatch.json", dispatch))
            dispatch_id += 1
            written.dispatch_folders[index].append(written.root / here)
            number = position if segment.number is None else segment.number
            for stripe, tasks in stripes.items():
                chain = f"chain/segment_{number}/{first_chain + segment.stripes[stripe]}"
                written.chains[index][chain] += stripe_cycles(tasks, mode)
                written.totals[index] += stripe_cycles(tasks, mode)
        session = {"id": position, "pipeline_id": pipeline["id"], **_COMMON, "dispatches": dispatches}
        pipeline["sessions"].append(files.document(f"{folder}/session.json", session))
    settings = {
        "layer_name": "VK_LAYER_LGL_neural_statistics",
        "layer_version": "1.0.0",
        "commit_identity": "test",
        "layer_implementation_version": 1,
        "statistics_mode": mode,
        "dispatch_filter": "",
    }
    device = {
        "id": 0,
        "name": gpu,
        "vendor_id": 0x13B5,
        "device_id": 1,
        "driver_version": 1,
        "api_version": 1,
    }
    top = {
        "status": "complete",
        "error": None,
        "capture": settings,
        "devices": [device],
        "warnings": list(warnings),
        "pipelines": [files.document(f"pipeline_{one['id']:06d}/pipeline.json", one) for one in pipelines],
    }
    files.document("capture.json", top)
    return written


def edit(path, **changes):
    """Changes keys of one of a capture's documents."""
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


_COMMON = {"device_id": 0, "friendly_name": "", "diagnostic_handle": None, "flags": 0}


class _Files:
    def __init__(self, root, framed):
        self.root, self.framed = root, framed

    def artifact(self, name, kind, content, magic=None):
        if magic and self.framed:
            content = struct.pack("<3I", magic, 1, len(content)) + content
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(content)
        return {"path": name, "type": kind, "size": len(content)}

    def document(self, name, fields):
        self.artifact(name, None, json.dumps({"schema_version": 2, **fields}).encode())
        return {"id": fields.get("id"), "path": name}


def _pipeline(files, number, segment, text_info, first_chain):
    folder = f"pipeline_{number:06d}"
    if text_info:
        listed = "".join(f"{n:#x}; " if n % 2 else f"{n},\n" for n in segment.stripes).encode()
        info = files.artifact(f"{folder}/neural_statistics_info.txt", "statistics_info", listed)
    else:
        listed = b"".join(n.to_bytes(4, "little") for n in segment.stripes)
        info = files.artifact(f"{folder}/neural_statistics_info.bin", "statistics_info", listed, 0x2211EEFF)
    database = _database(segment, first_chain)
    return {
        "id": number,
        **_COMMON,
        "pipeline_layout_handle": None,
        "resource_bindings": [],
        "vendor_options": None,
        "identifier_only": False,
        "foreign_processing_engine": False,
        "statistics_enabled": True,
        "shader": {
            "module_id": number,
            "spirv_available": True,
            "friendly_name": "",
            "entry_point": "main",
            "specialization_entries": [],
            "specialization_data_size": 0,
        },
        "artifacts": [
            files.artifact(f"{folder}/debug_database.bin", "debug_database", database, 0x1122FFEE),
            info,
            files.artifact(f"{folder}/shader_module_{number}.spv", "shader_module", segment.spirv),
        ],
        "sessions": [],
    }


def _database(segment, first_chain):
    """Each table has ids of its own, so that a reader that skips a step gets nothing."""
    tosa, fused, chains, cascades = [], [], [], defaultdict(str)
    for position, operators in enumerate(segment.chains):
        members = ""
        for kind, label in operators:
            members += f"{50_000 + len(tosa)};"
            fused.append((50_000 + len(tosa), f"{100 + len(tosa)};"))
            tosa.append((100 + len(tosa), kind, f"{label};"))
        chains.append((first_chain + position, members))
        cascades[90_000 + position // 2] += f"{first_chain + position};"
    tables = {
        "id tosa_op api_labels": tosa,
        "id api_label": [(number, label[:-1]) for number, _, label in tosa],
        "id tosa_op_ids": fused,
        "id fused_op_ids": chains,
        "id cascade_op_ids": cascades.items(),
        "id op_id cascade_op_id": [
            (70_000 + stripe, first_chain + owner, 90_000 + owner // 2)
            for stripe, owner in segment.stripes.items()
        ],
        "id stripe_op_id": [(stripe, 70_000 + stripe) for stripe in segment.stripes],
    }
    texts = [
        "".join("\t".join(map(str, row)) + "\n" for row in (head.split(), *rows))
        for head, rows in tables.items()
    ]
    return "----\n".join(texts).encode()


def _statistics(stripes, gpu, mode, short_last_block):
    words, slots = block_shape(gpu, mode)
    last = max(stripes)
    used_slots = max(stripes[last], default=0) + 1 if short_last_block else slots
    content = bytearray(4 * words * (last * slots + used_slots))
    for stripe, tasks in stripes.items():
        for slot, values in tasks.items():
            struct.pack_into(f"<{len(values)}I", content, 4 * words * (stripe * slots + slot), *values)
    return bytes(content)
