"""Checks the release team's signature on Debian's InRelease file, with no gpg on the machine.

It understands one thing: a version 4 Ed25519 signature over clear-signed text (RFC 9580).
"""

import base64
import hashlib
import re
from collections.abc import Iterator

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

# "Debian Stable Release Key (13/trixie)", fingerprint 4158 7F7D B8C7 74BC CF13 1416 762F 67A0 B2C3 9DE4.
RELEASE_KEY = bytes.fromhex("465875397f3828f25179d00ffcced6c4f144b615b2a40a7c9ef79d161a9a5f4a")
_MESSAGE = re.compile(
    rb"-----BEGIN PGP SIGNED MESSAGE-----\n(?:Hash: [^\n]*\n)*\n(.*?)\n"
    rb"-----BEGIN PGP SIGNATURE-----\n(?:[^\n]+\n)*?\n([A-Za-z0-9+/\n]+)",
    re.DOTALL,
)
_TEXT_SIGNED_BY_EDDSA = bytes([4, 1, 22])
_HASHES = {8: "sha256", 9: "sha384", 10: "sha512"}


def signed_text(message: bytes, key: bytes = RELEASE_KEY) -> str | None:
    """The text that `key` signed, or None if it signed none of this."""
    match = _MESSAGE.match(message)
    if not match:
        return None
    lines = [line.removeprefix(b"- ").rstrip(b" \t\r") for line in match[1].split(b"\n")]
    try:
        for packet in _packets(base64.b64decode(match[2] + b"==")):
            if packet[:3] == _TEXT_SIGNED_BY_EDDSA and _verifies(packet, b"\r\n".join(lines), key):
                return b"\n".join(lines).decode()
    except (ValueError, IndexError, KeyError):
        pass
    return None


def _packets(data: bytes) -> Iterator[bytes]:
    while data:
        if not data[0] & 0x40:  # the legacy header
            start = 1 + (1 << (data[0] & 3))
            size = int.from_bytes(data[1:start])
        elif data[1] < 192:
            start, size = 2, data[1]
        elif data[1] < 224:
            start, size = 3, ((data[1] - 192) << 8) + data[2] + 192
        else:
            start, size = 6, int.from_bytes(data[2:6])
        yield data[start : start + size]
        data = data[start + size :]


def _verifies(packet: bytes, text: bytes, key: bytes) -> bool:
    hashed = 6 + int.from_bytes(packet[4:6])
    digest = hashlib.new(_HASHES[packet[3]], text + packet[:hashed] + b"\x04\xff" + hashed.to_bytes(4))
    numbers = packet[hashed + 2 + int.from_bytes(packet[hashed : hashed + 2]) + 2 :]
    signature = b""
    for _ in ("R", "S"):
        end = 2 + (int.from_bytes(numbers[:2]) + 7) // 8
        signature += numbers[2:end].rjust(32, b"\0")
        numbers = numbers[end:]
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, digest.digest())
    except InvalidSignature:
        return False
    return True
