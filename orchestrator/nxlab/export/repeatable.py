"""Makes equal graphs give equal VGFs, so that a commit which changes no operator is the same workload.

The converter writes the operators' debug labels in the order of a hash table, which differs from run to run.
"""

import struct
from pathlib import Path

from nxlab.cycles import spirv
from nxlab.workloads import vgf


def put_in_order(folder: Path) -> None:
    """Rewrites the export's VGFs, and their copies in its .pte. No byte moves outside a graph's debug labels."""
    changes = []
    for path in sorted(folder.glob("*.vgf")):
        modules = [one for one in vgf.read(path, path.name).graph_modules if one is not None]
        codes = [vgf.spirv(path, path.name, module) for module in modules]
        changes += (own := [(code, ordered(code)) for code in codes])
        _replace(path, own)
    if (pte := folder / "model.pte").exists():
        _replace(pte, changes)


def _replace(path: Path, changes: list[tuple[bytes, bytes]]) -> None:
    if changes := [(old, new) for old, new in changes if old != new]:
        content = path.read_bytes()
        for old, new in changes:
            content = content.replace(old, new)
        path.write_bytes(content)


def ordered(code: bytes) -> bytes:
    """Sorts the labels by their operators, and deals out their ids and those of their texts again."""
    found = list(spirv.instructions(code)) if spirv.is_spirv(code) else []
    places = spirv.label_places(found)
    if not places or 20 + sum(4 + 4 * len(words) for _, words in found) != len(code):
        return code
    # The labels are written last, so a text with a later id than all before them is theirs alone.
    before = max(
        (words[1] for opcode, words in found[: places[0]] if opcode == spirv.OP_EXT_INST and words[1:]),
        default=0,
    )
    named = {operand for at in places for operand in found[at][1][4:] if operand > before}
    texts = {
        words[0]: at
        for at, (opcode, words) in enumerate(found)
        if opcode == spirv.OP_STRING and named.intersection(words[:1])
    }
    labels = sorted(
        (found[at][1] for at in places), key=lambda words: [one for one in words[4:] if one not in texts]
    )
    old = list(
        dict.fromkeys(
            one for words in labels for one in (*words[4:], words[1]) if one in texts or one == words[1]
        )
    )
    new = dict(zip(old, sorted(old), strict=True))
    strings = [(new[one], *found[texts[one]][1][1:]) for one in old if one in texts]
    for at, words in zip(sorted(texts.values()), strings, strict=True):
        found[at] = spirv.OP_STRING, words
    for at, (kind, result, group, number, *operands) in zip(places, labels, strict=True):
        found[at] = (
            spirv.OP_EXT_INST,
            (kind, new[result], group, number, *(new.get(one, one) for one in operands)),
        )
    return code[:20] + b"".join(
        struct.pack(f"<{len(words) + 1}I", (len(words) + 1) << 16 | opcode, *words) for opcode, words in found
    )
