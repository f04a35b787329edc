"""Keeps credentials out of uploads. Standard library only: it runs in the client.

detect-secrets misses auth_token and redis://:password@, flags `password: null`, and takes a third of a second for
10,000 lines of a vocabulary. Here each pattern starts with a literal, which `re` finds at the speed of memory.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from nxlab import limits
from nxlab.errors import InputError
from nxlab.userfiles import read_start
from nxlab.workloads.folders import suffix

_NAME = re.compile(
    r"(.*[._-])?(secrets?|credentials?|creds|passwords?|api[_-]?keys?|service[_-]?account)([._-].*)?"
    r"|(.*[._-])?(token|auth|kaggle)(\.(json|txt|ya?ml|toml))?|.*\.(pem|key|p12|pfx|jks|keystore|env)"
    r"|id_(rsa|dsa|ecdsa|ed25519).*|_?netrc",
    re.IGNORECASE,
)
_SEARCHED_BYTES = 64 * limits.MIB
_PROBED_BYTES = 4 * limits.KIB
_BINARY = re.compile(rb"[\x01-\x08\x0e-\x19]")
_WELL_KNOWN = [
    re.compile(re.escape(start) + rb"(?<![\w-]%b)" % re.escape(start) + rest)
    for start, rest in {
        b"-----BEGIN ": rb"[A-Z ]{0,40}PRIVATE KEY",
        b"hf_": rb"[A-Za-z0-9]{34}",
        b"gh": rb"[pousr]_[A-Za-z0-9]{36}",
        b"github_pat_": rb"\w{40}",
        b"glpat-": rb"[\w-]{20}",
        b"AKIA": rb"[A-Z0-9]{16}\b",
        b"xox": rb"[bp]-[0-9]{8}",
        b"AIza": rb"[\w-]{35}\b",
        b"sk-": rb"[\w-]{40}",
    }.items()
]
_URL = re.compile(rb"""://[^/\s:@"']{0,200}:(?P<value>[^/\s"']{1,500})@[\w\[{$]""")
# The end of a key, and its value, as in JSON, YAML, TOML, INI, XML, Python or a connection string.
_SETTINGS = [
    re.compile(
        word
        + rb"""\\?["']?\]?(?:[ \t]*+(?::[ \t]*+str[ \t]*+=|:|=(?!=))|>(?=[^<>\n]{1,500}</))"""
        + rb"""(?:\s{0,200}+\\?(?P<quote>["'])(?P<value>.{0,4000}?)\\?(?P=quote)"""
        + rb"""|[ \t]*+(?P<bare>[^\s"';&<,]{1,4000}))"""
    )
    for word in (b"pass(?:w(?:or)?d|phrase)?", b"pwd", b"secret", b"key", b"token", b"authorization")
]
_KEY_START = re.compile(rb"[\w.-]*\Z")
_SECRET_KEY = re.compile(
    r".*(passw(or)?d|passphrase|pwd|secret|authorization)"
    r"|(.*_)?(db|database|sql|smtp|mail|ftp|ssh|user|admin|root|proxy|auth|login)_?pass"
    r"|.*(api|secret|access|private|account|auth|client|licen[cs]e|encryption|wandb)_?key"
    r"|.*(auth|access|api|refresh|bearer|secret|private|hf|hub|gitlab|wandb|slack)_?token"
)
# Any other token is a tokeniser's, such as bos_token, unless it looks random.
_RANDOM = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{12})[\w.+/=:-]{16,}")
_STAND_IN = re.compile(
    r"(?i:null|none|true|false|yes|no|todo|x+|your[\w -]*)|\W*|<.*>|\[.*|!\w+|(\w+ )?[$%]?[{(].*|\$[A-Z_]+|%\w+%?"
    r"|[A-Z]+(_[A-Z]+)+|(~|\.{0,2})/.*/.*|.*\.(pem|key|json|txt)"
)
_UNQUOTED = {".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties", ".txt", ".sh", ""}


def has_secret_name(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name))


def refuse_credentials(files: Mapping[str, Path]) -> None:
    """The message names the place, and never the value."""
    for name, path in files.items():
        if _BINARY.search(read_start(path, _PROBED_BYTES, name)):
            continue
        text = read_start(path, min(path.stat().st_size, _SEARCHED_BYTES), name)
        if _BINARY.search(text[-_PROBED_BYTES:]):  # a .safetensors starts with JSON
            continue
        text = text.replace(b"\0", b"")  # which leaves the ASCII of UTF-16
        text = text.replace(rb"\/", b"/")  # JSON may escape a URL's slashes
        if found := next(_credentials(text, suffix(name)), None):
            line = text.count(b"\n", 0, found[0]) + 1
            raise InputError(
                f"{name}, line {line}, holds {found[1]}, and credentials are never uploaded. Remove it, or keep"
                " it in a file that the model does not name: an export has no network to use it on.",
                "holds-credential",
            )


def _credentials(text: bytes, ending: str) -> Iterator[tuple[int, str]]:
    """Yields where each is, and what it is."""
    lower = text.lower()
    for pattern in _SETTINGS:
        for found in pattern.finditer(lower):
            if key := _secret_key(text, found, ending):
                yield found.start(), f"a secret under the key {key!r}"
    for found in _URL.finditer(text):
        if not _STAND_IN.fullmatch(found["value"].decode(errors="replace")):
            before = text[max(0, found.start() - 200) : found.start()].decode(errors="replace")
            keys = re.findall(r"""([\w.-]+)["']?\]?\s*[:=]\s*\w?["']?[\w+.:-]+$""", before)
            yield found.start(), "a URL with a password" + (f" under the key {keys[0]!r}" if keys else "")
    for pattern in _WELL_KNOWN:
        yield from ((found.start(), "a key or a token") for found in pattern.finditer(text))


def _secret_key(text: bytes, found: re.Match[bytes], ending: str) -> str | None:
    before = text[max(0, found.start() - 80) : found.start()]
    start = _KEY_START.search(before)
    assert start is not None
    key = (start[0] + re.split(rb"\W", text[found.start() : found.end()])[0]).decode()
    plain = key.lower().replace("-", "_")
    value = text[slice(*found.span("value" if found["quote"] else "bare"))].decode(errors="replace")
    if not found["quote"]:
        lead = before[: start.start()].rpartition(b"\n")[2]
        is_setting = ending in _UNQUOTED and re.fullmatch(
            rb"[\s\xef\xbb\xbf\xff\xfe#-]*(export )?|.*[{,] *", lead
        )
        is_inside_text = re.search(rb"""[?&<]$|["'][^"']*;$""", lead)
        # In a vocabulary, "password" and "_password" have numbers too.
        is_pin = ending == ".json" and re.fullmatch(r"[a-z]+_password", key) and value.rstrip("}").isdigit()
        if not (is_setting or is_inside_text or is_pin):
            return None
    is_secret = _SECRET_KEY.fullmatch(plain) or (plain.endswith("token") and _RANDOM.fullmatch(value))
    return key if is_secret and not _STAND_IN.fullmatch(value) else None
