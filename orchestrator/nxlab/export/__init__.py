"""These modules turn a model into a ready workload, inside a pinned toolchain."""

from nxlab.export.exporter import Exported, Exporter
from nxlab.export.request import ExportError, ExportRequest
from nxlab.export.settings import ExportLimits, ToolchainSettings, image_folders

__all__ = [
    "ExportError",
    "ExportLimits",
    "ExportRequest",
    "Exported",
    "Exporter",
    "ToolchainSettings",
    "image_folders",
]
