"""The operators of a graph's SPIR-V, and where in the user's model each came from."""

import json
import re
import struct
from dataclasses import dataclass, field
from typing import Any

_MAGIC = b"\x03\x02\x23\x07"
_OP_STRING, _OP_EXT_INST_IMPORT, _OP_EXT_INST = 7, 11, 12
# The number of DebugOperation in each version of the debug instruction set.
_DEBUG_OPERATION = {"NonSemantic.Graph.DebugInfo.1": 2, "NonSemantic.MLGraph.DebugInfo.1": 4}
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_FILE_AND_LINE = re.compile(r"(.{1,200}\.\w{1,10}:\d+)(?::\d+)?")  # not TensorFlow's `model/conv/Relu:0`
_MAX_LOCATION_CHARS = 200


@dataclass(frozen=True)
class Graph:
    positions: dict[int, int] = field(default_factory=dict)  # by result id: its place among the operators
    labels: dict[int, str] = field(default_factory=dict)  # by result id


def read(code: bytes) -> Graph:
    """Best effort: names are optional, so damaged SPIR-V is not an error."""
    graph = Graph()
    if not code.startswith(_MAGIC):
        return graph
    words = struct.unpack_from(f"<{len(code) // 4}I", code)
    texts: dict[int, str] = {}
    sets: dict[int, str] = {}
    at = 5
    while at < len(words) and 0 < (count := words[at] >> 16) <= len(words) - at:
        opcode = words[at] & 0xFFFF
        if opcode in (_OP_STRING, _OP_EXT_INST_IMPORT) and count > 2:
            text = code[4 * (at + 2) : 4 * (at + count)].partition(b"\0")[0].decode(errors="replace")
            (texts if opcode == _OP_STRING else sets)[words[at + 1]] = text
        elif opcode == _OP_EXT_INST and count > 4:
            result, set_id, instruction, *operands = words[at + 2 : at + count]
            name = sets.get(set_id, "")
            if not name.startswith("NonSemantic."):
                graph.positions[result] = len(graph.positions)
            elif instruction == _DEBUG_OPERATION.get(name):
                # Its name comes first among the operands that are text, and the operators follow.
                named = next(
                    (index for index, operand in enumerate(operands) if operand in texts), len(operands)
                )
                for operator in operands[named + 1 :]:
                    graph.labels.setdefault(operator, texts[operands[named]])
        at += count
    return graph


def location(label: str) -> str | None:
    """A debug label as a short place in the model, free of the folder that it was compiled in."""
    place = _from_pytorch(label) if label.startswith("{") else label
    if ":" in place and (found := _FILE_AND_LINE.fullmatch(place.replace("\\", "/").rpartition("/")[2])):
        place = found[1]
    place = printable(place[:_MAX_LOCATION_CHARS]).strip()
    return None if place.lower() in ("", "unknown", "loc(unknown)") else place


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


def _from_pytorch(label: str) -> str:
    """ExecuTorch's labels are JSON. The module's name is best, then the line of code, then the node."""
    try:
        document = json.loads(label)
    except (ValueError, RecursionError):
        return ""
    if isinstance(ready := _dig(document, "location"), str) and ready:  # nxlab's own export adds this
        return ready
    stack = _dig(document, "torch_info", "nn_module_stack")
    for entry in reversed(list(stack.values()) if isinstance(stack, dict) else []):
        name = entry[0] if isinstance(entry, list) and entry else entry
        if name and isinstance(name, str):
            return name
    trace = _dig(document, "torch_info", "stack_trace")
    frames = _FRAME.findall("\n".join(map(str, trace)) if isinstance(trace, list) else str(trace))
    if own := [frame for frame in frames if "site-packages" not in frame[0]]:
        return "{}:{}".format(*own[-1])
    return str(_dig(document, "aten_info", "node_name") or "")


def _dig(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document
