"""Lists the keys that a scenario may have, and tells which unknown ones are mistakes. Standard library only."""

import difflib
import re
from collections.abc import Iterable

VGF_COMMANDS = ("dispatch_graph", "dispatch_vgf")
SPIRV_GRAPH_COMMANDS = ("dispatch_spirv_graph", "dispatch_data_graph", "dispatch_data_graph_binary")
BARRIER_COMMANDS = ("dispatch_barrier", "pipeline_barrier")
BOUNDARY_COMMANDS = ("mark_boundary", "frame_boundary")

# Each kind's required keys, then its optional ones.
_BARRIER = "src_access dst_access src_stage dst_stage"
RESOURCES = {
    "graph": (
        "uid src",
        "shader_substitutions specialization_constants specialization_constants_map push_constants_size",
    ),
    "shader": (
        "uid src type",
        "entry stage push_constants_size specialization_constants build_options include_dirs",
    ),
    "raw_data": ("uid src", ""),
    "graph_constant": ("uid src dims format", ""),
    "tensor": ("uid format shader_access", "dims src dst memory_group tiling alias_target"),
    "buffer": ("uid size shader_access", "src dst memory_group"),
    "image": (
        "uid dims format shader_access",
        "src dst mips color_attachment min_filter mag_filter mip_filter border_address_mode border_color"
        " custom_border_color tiling memory_group",
    ),
    "memory_barrier": ("uid", _BARRIER),
    "tensor_barrier": ("uid tensor_resource", _BARRIER),
    "buffer_barrier": ("uid buffer_resource", f"{_BARRIER} size offset"),
    "image_barrier": ("uid image_resource", f"{_BARRIER} old_layout new_layout subresource_range"),
}
COMMANDS = {
    **dict.fromkeys(
        VGF_COMMANDS, ("graph_ref bindings", "push_constants shader_substitutions implicit_barrier")
    ),
    **dict.fromkeys(
        SPIRV_GRAPH_COMMANDS,
        ("bindings", "graph_ref binary_ref graph_constants pipeline_identifier implicit_barrier"),
    ),
    "dispatch_compute": ("shader_ref bindings rangeND", "push_data_ref implicit_barrier"),
    "dispatch_fragment": (
        "vertex_shader_ref fragment_shader_ref bindings",
        "debug_name color_attachment_refs render_extent push_data_ref implicit_barrier",
    ),
    **dict.fromkeys(
        BARRIER_COMMANDS,
        ("", "image_barrier_refs tensor_barrier_refs memory_barrier_refs buffer_barrier_refs"),
    ),
    **dict.fromkeys(BOUNDARY_COMMANDS, ("", "resources frame_id")),
}
BINDING = ("set id resource_ref", "lod descriptor_type")
CHOICES = {
    "shader_access": ("readonly", "writeonly", "readwrite", "image_read"),
    "type": ("GLSL", "SPIR-V", "HLSL"),
}
REFERENCES = {
    key for some in (*COMMANDS.values(), BINDING) for key in " ".join(some).split() if key.endswith("_ref")
}
_READ_BY_NXLAB = {"src", "dst", "dims", "format", "shader_access", "include_dirs", "memory_group"}
_REMARKS = ("_", "$", "//", "comment", "description", "name", "note")
_SPELT_OUT = {"src": "source", "dst": "destination"}
_FILE = re.compile(r".*\.(npy|png|dds|vgf|spv)", re.IGNORECASE)
# Leaving one of these out changes no output.
_COSMETIC = ("debug_name", "frame_id", "pipeline_identifier", "alias_target")


def of_other_kinds(kind: str) -> set[str]:
    """Keys that the runner ignores on this kind of resource, as it does a buffer's `format`, so nxlab must too."""
    return _READ_BY_NXLAB - set(" ".join(RESOURCES[kind]).split()) if kind in RESOURCES else set()


def is_remark(key: str) -> bool:
    return key.startswith(_REMARKS)


def misspelt(word: str, known: Iterable[str], likeness: float) -> str | None:
    """Finds the known word that `word` is a typing slip for."""
    word, names = word[:80].strip().lower(), {name.lower(): name for name in known}
    swapped = [name for name in names if sorted(name) == sorted(word)]
    close = swapped or difflib.get_close_matches(word, names, 1, likeness)
    return names[close[0]] if close else None


def meant(key: str, value: object, absent: list[str]) -> str | None:
    """Finds the absent key that an unknown one stands for. The runner would ignore it, and give another result."""
    is_file = isinstance(value, str) and _FILE.fullmatch(value)
    for name, word in _SPELT_OUT.items():
        if is_file and name in absent and (key.lower() == word or misspelt(key, [name], 0.65)):
            return name
    close = misspelt(key, (name for name in absent if name not in _COSMETIC), 0.8)
    return None if close == "stage" and value not in ("vertex", "fragment") else close
