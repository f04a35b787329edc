"""The lab's container images."""

from typing_extensions import TypedDict

# Starts a progress line that is a build step's own output, which is for the log.
BUILD_OUTPUT = "| "


class ImageInfo(TypedDict):
    name: str
    description: str
    tag: str
    built: bool | None  # null: there is no Docker engine to ask
    size_bytes: int | None  # parents included; null until built
    pins: dict[str, str]
