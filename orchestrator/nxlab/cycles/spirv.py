"""Reads the instructions of a graph's SPIR-V, and where in the user's model each operator came from."""

import json
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_MAGIC = b"\x03\x02\x23\x07"
OP_STRING, _OP_EXT_INST_IMPORT, OP_EXT_INST = 7, 11, 12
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
    """Reads the operators' order and labels. These are optional, so damaged SPIR-V is not an error."""
    graph = Graph()
    texts: dict[int, str] = {}
    sets: dict[int, str] = {}
    for opcode, words in instructions(code) if is_spirv(code) else ():
        if opcode in (OP_STRING, _OP_EXT_INST_IMPORT) and len(words) > 1:
            (texts if opcode == OP_STRING else sets)[words[0]] = _text(words)
        elif opcode == OP_EXT_INST and len(words) > 3:
            result, set_id, instruction, *operands = words[1:]
            name = sets.get(set_id, "")
            if not name.startswith("NonSemantic."):
                graph.positions[result] = len(graph.positions)
            elif instruction == _DEBUG_OPERATION.get(name):
                # Its name comes first among the operands that are text, and the operators follow.
                named = next((at for at, operand in enumerate(operands) if operand in texts), len(operands))
                for operator in operands[named + 1 :]:
                    graph.labels.setdefault(operator, texts[operands[named]])
    return graph


def _text(words: Sequence[int]) -> str:
    return struct.pack(f"<{len(words) - 1}I", *words[1:]).partition(b"\0")[0].decode(errors="replace")


def label_places(found: Sequence[tuple[int, tuple[int, ...]]]) -> list[int]:
    """Finds the instructions that give operators their labels."""
    sets = {words[0]: _text(words) for opcode, words in found if opcode == _OP_EXT_INST_IMPORT and words}
    return [
        at
        for at, (opcode, words) in enumerate(found)
        if opcode == OP_EXT_INST and words[3:] and words[3] == _DEBUG_OPERATION.get(sets.get(words[2], ""))
    ]


def is_spirv(code: bytes) -> bool:
    return code.startswith(_MAGIC)


def instructions(code: bytes) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yields each instruction's opcode and its other words, and stops at the first that is damaged."""
    words, at = struct.unpack_from(f"<{len(code) // 4}I", code), 5
    while at < len(words) and 0 < (count := words[at] >> 16) <= len(words) - at:
        yield words[at] & 0xFFFF, words[at + 1 : at + count]
        at += count


def fits(captured: set[tuple[int, str]], kinds: Mapping[int, str]) -> bool:
    """Says whether captured operators, each an id and a type, are those of a graph with these types by id.

    A compiler may split or rename an operator, so only the types that the graph has are compared, and one
    matching type for an id is enough.
    """
    present = set(kinds.values())
    compared = {one for one, kind in captured if kind in present}
    return (
        bool(compared)
        and all(one in kinds for one, _ in captured)
        and all((one, kinds[one]) in captured for one in compared)
    )


def location(label: str) -> str | None:
    """Turns a debug label into a short place in the model, free of the folder that it was compiled in."""
    place, is_ready = _from_pytorch(label) if label.startswith("{") else (label, False)
    if (
        not is_ready
        and ":" in place
        and (found := _FILE_AND_LINE.fullmatch(place.replace("\\", "/").rpartition("/")[2]))
    ):
        place = found[1]
    place = printable(place[:_MAX_LOCATION_CHARS]).strip()
    return None if place.lower() in ("", "unknown", "loc(unknown)") else place


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


def _from_pytorch(label: str) -> tuple[str, bool]:
    """ExecuTorch's labels are JSON. nxlab's own export adds a place that is ready, with the path as it was uploaded."""
    try:
        document = json.loads(label)
    except (ValueError, RecursionError):
        return "", False
    ready = _dig(document, "location")
    return (ready, True) if isinstance(ready, str) and ready else (_best_place(document), False)


def _best_place(document: Any) -> str:
    """The module's name is best, then the line of code, then the node."""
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
