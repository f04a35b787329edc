"""Reads --layer-precision against a model's layers."""

import difflib
import fnmatch
from collections.abc import Sequence

from nxlab_export.failures import RefusalError

_LISTED = 12


def precisions(layers: Sequence[str], written: Sequence[Sequence[str]], entry: str) -> dict[str, str]:
    """Gives the precision of each layer that is named, itself or by a module round it. A later word wins."""
    paths = {
        layer: [layer.rsplit(".", depth)[0] for depth in range(layer.count(".") + 1)] for layer in layers
    }
    known = list(dict.fromkeys(path for own in paths.values() for path in own))
    found: dict[str, str] = {}
    for pattern, precision in written:
        # An ONNX node's name may hold brackets, so a whole name is never read as a glob.
        matched = {pattern} if pattern in known else set(fnmatch.filter(known, pattern))
        if not matched:
            near = difflib.get_close_matches(pattern, known, 5)
            more = f", and {len(layers) - _LISTED} more" * (len(layers) > _LISTED)
            hint = (
                f"The nearest are {', '.join(near)}"
                if near
                else f"It has {', '.join(layers[:_LISTED])}{more}"
            )
            raise RefusalError(
                "input",
                "unknown-layer",
                f"--layer-precision: no layer of {entry} matches {pattern!r}. {hint}.",
            )
        found |= {layer: precision for layer, own in paths.items() if matched.intersection(own)}
    return found
