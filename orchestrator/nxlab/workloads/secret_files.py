"""Tells the files that look as if they hold a credential. Standard library only."""

import re
from pathlib import Path

from nxlab import limits
from nxlab.userfiles import read_start

_NAME = re.compile(
    r"(.*[._-])?(secrets?|credentials?|creds|passwords?|api[_-]?keys?|service[_-]?account)([._-].*)?"
    r"|(.*[._-])?(token|auth|kaggle)(\.(json|txt|ya?ml|toml))?|.*\.(pem|key|p12|pfx|jks|keystore|env)"
    r"|id_(rsa|dsa|ecdsa|ed25519).*|_?netrc",
    re.IGNORECASE,
)
_CONTENT = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY-----|\b(hf_[A-Za-z0-9]{34}|gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{40}"
    rb"|glpat-[\w-]{20}|AKIA[A-Z0-9]{16}\b|xox[bp]-[0-9]{8}|AIza[\w-]{35}\b|sk-[\w-]{40})"
)


def line_of_secret(path: Path, shown_as: str) -> int | None:
    """The first line with a private key or a token of a well-known form."""
    start = read_start(path, limits.MAX_TEXT_BYTES, shown_as)
    found = _CONTENT.search(start)
    return start.count(b"\n", 0, found.start()) + 1 if found else None


def why_secret(path: Path, shown_as: str) -> str | None:
    if _NAME.fullmatch(path.name):
        return "its name suggests a secret"
    line = line_of_secret(path, shown_as)
    return f"line {line} holds a key or a token" if line else None
