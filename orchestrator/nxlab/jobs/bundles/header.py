"""Writes model.h, which tells a C or C++ program what to create, bind and dispatch."""

import math
import re
from collections.abc import Iterator

from nxlab import limits
from nxlab.jobs.bundles.layout import GOLDEN, Layout, Model
from nxlab.runtimes.scenario.encodings import literal
from nxlab.runtimes.scenario.wiring import bound_uids
from nxlab.workloads import graphs
from nxlab.workloads.scenario import EXPECTED, Entry
from nxlab.workloads.scenario_models import identifier

_TYPES = f"""#include <math.h>
#include <stdint.h>

#ifndef NXLAB_BUNDLE_TYPES
#define NXLAB_BUNDLE_TYPES

typedef struct nxlab_resource {{
    const char *uid;
    const char *kind;     /* "tensor", "image", "buffer", "graph", "shader", ... */
    const char *format;   /* a VkFormat's name, or "" */
    const char *layout;   /* "NHWC", "NCHW", or "" if no export says */
    uint32_t rank;
    int64_t shape[{limits.MAX_RANK}];     /* an image has 1, width, height, 1, and a buffer its bytes; -1 is open */
    float scale;          /* real = (stored - zero_point) * scale; 0 if it is not quantised, or no export says */
    int32_t zero_point;
    const char *file;     /* in the bundle: the VGF, the shader or the golden input; else "" */
    const char *expected; /* in the bundle: the golden output; else "" */
}} nxlab_resource;

typedef struct nxlab_binding {{
    uint32_t set, binding;
    uint32_t resource; /* an index of the resources */
}} nxlab_binding;

/* Each is followed by a barrier, unless golden/scenario.json says otherwise. That also has any further settings. */
typedef struct nxlab_dispatch {{
    const char *kind;   /* "dispatch_graph", "dispatch_compute", ... */
    int32_t program;    /* the index of its graph or shader among the resources, or -1 */
    uint32_t groups[3]; /* of a compute shader */
    uint32_t binding_count;
    const nxlab_binding *bindings;
}} nxlab_dispatch;

/* This rounds as the model does. `low` and `high` are the ends of the tensor's type. */
static inline int32_t nxlab_from_real(float real, float scale, int32_t zero_point, int32_t low, int32_t high) {{
    float stored = nearbyintf(real * (float)(1.0 / (double)scale)) + (float)zero_point;
    return stored >= (float)high ? high : stored > (float)low ? (int32_t)stored : low;
}}

static inline float nxlab_to_real(int32_t stored, float scale, int32_t zero_point) {{
    return ((float)stored - (float)zero_point) * scale;
}}

#endif
"""
_C_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bool": "uint8_t"}


def write(layout: Layout, name: str, job: str) -> str:
    prefix = identifier(name).lower()
    indexes = {uid: at for at, uid in enumerate(layout.scenario.resources)}
    lines = [
        f"/* nxlab wrote this for job {job}. It fits only the files of this bundle: see manifest.json. */",
        f"#ifndef NXLAB_{prefix.upper()}_MODEL_H\n#define NXLAB_{prefix.upper()}_MODEL_H\n",
        _TYPES,
        *(line for model in layout.models for line in _macros(layout, model, indexes)),
        f"#define {prefix.upper()}_RESOURCE_COUNT {len(indexes)}",
        f"static const nxlab_resource {prefix}_resources[] = {{",
        *(f"    {_resource(layout, one)}," for one in layout.scenario.resources.values()),
        "};\n",
    ]
    rows = []
    for number, command in enumerate(layout.scenario.dispatches):
        bindings, table = command.fields["bindings"] if bound_uids(command) else [], "0"
        if bindings:
            table = f"{prefix}_bindings_{number}"
            each = (_braced(one["set"], one["id"], indexes[one["resource_ref"]]) for one in bindings)
            lines.append(f"static const nxlab_binding {table}[] = {_braced(*each)};")
        runs = next((command.fields[key] for key in ("graph_ref", "shader_ref") if key in command.fields), "")
        program = indexes.get(str(runs), -1)
        rows.append(f"    {_braced(_text(command.kind), program, _groups(command), len(bindings), table)},")
    lines += [
        f"\n#define {prefix.upper()}_DISPATCH_COUNT {len(rows)}",
        f"static const nxlab_dispatch {prefix}_dispatches[] = {{",
        *rows,
        "};\n\n#endif\n",
    ]
    return "\n".join(lines)


def _macros(layout: Layout, model: Model, indexes: dict[str, int]) -> Iterator[str]:
    """These have the names of the GLSL include's."""
    prefix = identifier(model.name).upper()
    dispatches = [one for one in layout.scenario.commands if one.fields.get("graph_ref") == model.graph]
    bindings = {
        one["resource_ref"]: one for command in dispatches[::-1] for one in command.fields["bindings"]
    }
    taken = {uid for slot, uid in model.slots.items() if slot.startswith("INPUT")}
    yield f"#define {prefix}_VGF {_text(layout.places[model.graph])}\n"
    for slot, uid in model.slots.items():
        tensor, name = layout.encodings[uid], f"{prefix}_{identifier(slot).upper()}"
        values: dict[str, object] = {"RESOURCE": indexes[uid]}
        # Otherwise a dispatch converts or copies it, and the tables say so.
        if uid in bindings and not (slot.startswith("OUTPUT") and uid in taken):
            values |= {"SET": bindings[uid]["set"], "BINDING": bindings[uid]["id"]}
        values |= {
            "TYPE": _C_TYPES.get(tensor.dtype.name, f"{tensor.dtype.name}_t"),
            "FORMAT": re.sub(r"\W", "_", tensor.format, flags=re.ASCII),
            "LAYOUT": _text(tensor.layout or ""),
            "RANK": len(tensor.shape),
            "SHAPE": _braced(*tensor.shape),
            "COUNT": math.prod(tensor.shape),
            "SCALE": f"{literal(tensor.scale or 1)}f",
            "ZERO_POINT": f"({tensor.zero_point})",
        }
        if tensor.layout:
            sizes = dict(zip(tensor.layout, tensor.shape, strict=True))
            values |= {"CHANNELS": sizes["C"], "HEIGHT": sizes["H"], "WIDTH": sizes["W"]}
        if tensor.scale:
            ends, both = f"{tensor.dtype.name.upper()}_", f"{name}_SCALE, {name}_ZERO_POINT"
            low = f"{ends}MIN" if tensor.dtype.kind == "i" else 0
            values["FROM_REAL(x)"] = f"(({name}_TYPE)nxlab_from_real(x, {both}, {low}, {ends}MAX))"
            values["TO_REAL(v)"] = f"nxlab_to_real(v, {both})"
        elif tensor.dtype.name != "float16":  # C has no such type, so _TYPE holds its bits
            values |= {"FROM_REAL(x)": f"(({name}_TYPE)(x))", "TO_REAL(v)": "((float)(v))"}
        yield from (f"#define {name}_{key} {value}" for key, value in values.items())
        yield ""


def _resource(layout: Layout, entry: Entry) -> str:
    tensor, dst = layout.encodings.get(entry.uid), entry.fields.get("dst")
    shape = [entry.fields["size"]] if entry.kind == "buffer" else [dim or -1 for dim in graphs.dims_of(entry)]
    shape = shape if entry.is_known else []
    return _braced(
        *map(
            _text, (entry.uid, entry.kind, entry.fields.get("format", ""), (tensor and tensor.layout) or "")
        ),
        len(shape),
        _braced(*(shape or [0])),
        f"{literal((tensor and tensor.scale) or 0)}f",
        tensor.zero_point if tensor else 0,
        _text(layout.places.get(entry.uid, "")),
        _text(f"{GOLDEN}/{EXPECTED}/{dst}" if dst else ""),
    )


def _groups(command: Entry) -> str:
    given = command.fields.get("rangeND") if command.kind == "dispatch_compute" else None
    return _braced(*[*map(int, given), 1, 1, 1][:3]) if given else "{0, 0, 0}"


def _braced(*values: object) -> str:
    return f"{{{', '.join(map(str, values))}}}"


def _text(value: str) -> str:
    """Escapes in octal, as a hexadecimal escape would swallow the letters after it."""
    plain = re.sub(rb"[^\w ./+-]", lambda found: b"\\%03o" % found[0][0], value.encode(errors="replace"))
    return f'"{plain.decode()}"'
