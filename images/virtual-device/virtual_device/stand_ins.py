"""The stand-in APK and capture layer: small, the same bytes every time, and no use on a phone.

The coordinator runs this file too, so it imports nothing from its package.
"""

import io
import json
import struct
import zipfile

DESCRIPTION = "assets/stand-in.json"
LAYER_FILE = "libVkLayerNeuralStatistics.so"


def _library(text: str) -> bytes:
    """An arm64 shared object's header, then `text`."""
    fields = (3, 183, 1, 0, 0, 0, 0, 64, 56, 0, 64, 0, 0)
    return b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + struct.pack("<2HI3QI6H", *fields) + text.encode() + b"\0"


def layer(variant: str = "") -> bytes:
    return _library(f"VK_LAYER_LGL_neural_statistics\0A stand-in for nxlab's virtual devices. {variant}")


def apk(signer: str = "debug", variant: str = "", slowdown: float = 1.0, debuggable: bool = True) -> bytes:
    """A virtual device honours all but the variant, which only changes the hash."""
    description = {"signer": signer, "variant": variant, "slowdown": slowdown, "debuggable": debuggable}
    members = {
        "AndroidManifest.xml": b'<manifest package="com.arm.ai_ml_sdk_scenario_runner"/>\n',
        "lib/arm64-v8a/libscenario_runner.so": _library("A stand-in for nxlab's virtual devices."),
        DESCRIPTION: json.dumps(description).encode(),
    }
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.create_system = 3
            archive.writestr(member, content)
    return out.getvalue()
