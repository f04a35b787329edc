"""Android's Vulkan loader, and the capture layer's settings."""

import re
from pathlib import Path

from virtual_device.app.capture import Capture
from virtual_device.app.order import Channel, Order, RunError
from virtual_device.layout import APP_DATA, LAYER, SHELL_TMP

_TAG = "VkLayerNeuralStatistics"
_PREFIX = "lgl_neural_statistics."
_SETTINGS_PATH = "debug.vulkan.khronos_profiles.settings_path"


def load(channel: Channel, order: Order) -> bool:
    """Whether the capture layer is on. A layer that is asked for and missing fails the run."""
    names = order.layers or order.properties.get("debug.vulkan.layers", "")
    if not names or not order.debuggable or "no-layer" in order.faults:
        return False
    present = any(LAYER.encode() in path.read_bytes() for path in APP_DATA.glob("libVkLayer*.so"))
    for name in names.split(":"):
        if name != LAYER or not (present or "stuck-layer" in order.faults):
            channel.log("E", "vulkan", f"Failed to find layer {name}")
            raise RunError("vk::createInstance: ErrorLayerNotPresent")
        channel.log("I", "vulkan", f"Loaded layer {name}")
    return True


def _settings(order: Order) -> dict[str, str]:
    """A property wins over the file, even when it is empty."""
    try:
        lines = Path(order.properties.get(_SETTINGS_PATH, "")).read_text(errors="replace").splitlines()
    except OSError:
        lines = []
    pairs = (line.partition("#")[0].partition("=") for line in lines)
    found = {key.strip(): value.strip() for key, _, value in pairs}
    found |= {key.removeprefix("debug.vulkan."): value for key, value in order.properties.items()}
    return {key.removeprefix(_PREFIX): value for key, value in found.items() if key.startswith(_PREFIX)}


def _indexes(text: str) -> range:
    if not text:
        return range(2**63 - 1)
    bounds = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", text)
    if not bounds or not (indexes := range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1)):
        raise ValueError(f"dispatch_filter must be N or N-M, not '{text}'")
    return indexes


def begin_capture(channel: Channel, order: Order) -> Capture | None:
    settings = _settings(order)
    root = settings.get("capture_folder", str(SHELL_TMP / f"neural_statistics_{order.number}"))
    mode, chosen = settings.get("statistics_mode", "0"), settings.get("dispatch_filter", "").strip()
    try:
        if not root or mode not in ("0", "1"):
            raise ValueError("capture_folder must not be empty, and statistics_mode must be 0 or 1")
        return Capture(Path(root), int(mode), chosen, _indexes(chosen), order.gpu, order.faults)
    except ValueError as error:
        problem = f"Neural statistics capture configuration error: {error}"
    except OSError as error:
        problem = f"Structured capture writer failed to start: {error.strerror}: {root}"
    if "stuck-layer" in order.faults:  # the worst case: it slows a timing launch, and the launch passes
        return None
    channel.log("E", _TAG, problem)
    raise RunError("vk::createInstance: ErrorInitializationFailed")
