"""What `nxlab doctor --phone` found."""

from typing_extensions import TypedDict

from nxlab.documents.lab import Diagnosis


class Bundle(TypedDict):
    files: list[str]
    holds: list[str]  # in words, for whoever must decide whether to share it
    masked: str
    zip_base64: str  # empty once the client has saved it


class Checkup(Diagnosis):
    device: str
    bundle: Bundle | None
