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
# A word of a key, the rest of that key, and its value, as in JSON, YAML, TOML, INI, XML, Python or a connection string.
_SETTINGS = [
    re.compile(
        word
        + rb"""(?:[\w.-]{1,40}+(?!": ?\d))?"""  # which spares a look at most of a vocabulary
        + rb"""(?=\\?(?P<closed>["'])?\]?(?:[ \t]*+(?::[ \t]*+str[ \t]*+=|:|=(?!=))|>(?=[^<>\n]{1,500}</))"""
        + rb"""(?:\s{0,200}+\\?(?P<quote>["'])(?P<value>.{0,4000}?)\\?(?P=quote)"""
        + rb"""|(?P<list>[ \t]*+[\[(]|\s{1,200}+(?=- ))"""
        + rb"""|[ \t]*+(?P<bare>[^\s"';&<,]{1,4000})))"""
    )
    for word in (b"pass(?:w(?:or)?d|phrase)?", b"pwd", b"secret", b"key", b"token", b"authorization")
]
_ITEM = re.compile(
    rb"""\s*+(?:- +)?(?:(?P<quote>["'])(?P<value>.{0,4000}?)(?P=quote)|(?P<bare>[^\s"',\[\]()]{1,4000}+))"""
    rb"""(?=[ \t]*+(?:[,\])#\r\n]|\Z))(?P<more>[ \t]*+,|(?=\s++- ))?"""
)
_BRACKETED = re.compile(rb"""[\[(][^\s"',]{1,4000}+(?<![\])])(?![^\r\n])""")
_KEY_START = re.compile(rb"[\w.-]*\Z")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])|[0-9]+")
# People choose these, so any text may be one. Keys and tokens are issued, and never read like a name.
_CHOSEN = re.compile(
    r".*(pass_?w(or)?d|pass_?phrase|pwd|secret)s?"
    r"|(.*_)?(db|database|sql|mysql|pg|redis|smtp|e?mail|ftp|ssh|user|admin|root|proxy|auth|login|my)_?pass"
)
_ISSUED = re.compile(
    r".*authorization"
    r"|.*(api|secret|access|private|account|auth|client|licen[cs]e|encryption|wandb)_?keys?"
    r"|.*(auth|access|api|refresh|bearer|secret|private|hf|hub|gitlab|wandb|slack)_?tokens?"
)
# After a secret's name, these say which one it is, as in password_prod, or describe it, as in password_file.
_WHICH = re.compile(
    r"prod(uction)?|dev|test|stag(e|ing)|qa|ci|live|local|old|new|backup|admin|db|value|v|[0-9]+"
)
_ABOUT = re.compile(
    r"(file|path|dir|env|var|name|id|url|uri|endpoint|header|field|column|label|prompt|type|mode|format|pattern"
    r"|regex|policy|method|algorithm|encoder|hasher|size|len|length|count|dim|prefix|arn|ref|char|token)s?"
)
_ACCOUNT = re.compile(rb"""(?i)(?<![a-z])(user(_?name)?|login|host|server|e?mail)["']?\s*[:=>]""")
_WORDS = re.compile(r"[A-Za-z_ -]*|\\.*")  # or a terminal's colour
# Any other token is a tokeniser's, such as bos_token, unless it looks random.
_RANDOM = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{12})[\w.+/=:-]{16,}")
_STAND_IN = re.compile(
    r"(?i:null|none|true|false|yes|no|todo|x+|your[\w -]*|\[?(redacted|hidden|masked|your[\w -]*)\]?)|\W*|<.*>"
    r"|\[[A-Z_ ]+\]|(\w+ )?([$%][{(].*|\{.*\}.*|\(.*\))|\$[A-Z_]+|%\w+%?|(~|\.{0,2})/.*/.*|.*\.(pem|key|json|txt)"
)
_VARIABLE = re.compile(r"[A-Z]+(_[A-Z]+)+")
_YAML_SYNTAX = re.compile(r"!\w+|\{.*")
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
    lower, lines = text.lower(), text.count(b"\n")
    for pattern in _SETTINGS:
        for found in pattern.finditer(lower):
            if key := _secret_key(text, found, ending, lines):
                yield found.start(), f"a secret under the key {key!r}"
    for found in _URL.finditer(text):
        if not _STAND_IN.fullmatch(found["value"].decode(errors="replace")):
            before = text[max(0, found.start() - 200) : found.start()].decode(errors="replace")
            keys = re.findall(r"""([\w.-]+)["']?\]?\s*[:=]\s*\w?["']?[\w+.:-]+$""", before)
            yield found.start(), "a URL with a password" + (f" under the key {keys[0]!r}" if keys else "")
    for pattern in _WELL_KNOWN:
        yield from ((found.start(), "a key or a token") for found in pattern.finditer(text))


def _secret_key(text: bytes, found: re.Match[bytes], ending: str, lines: int) -> str | None:
    before = text[max(0, found.start() - 80) : found.start()]
    start = _KEY_START.search(before)
    assert start is not None
    key = (start[0] + text[found.start() : found.end()]).decode()
    above, _, lead = before[: start.start()].rpartition(b"\n")
    is_setting = ending in _UNQUOTED and re.fullmatch(
        rb"[\s\xef\xbb\xbf\xff\xfe#-]*(export )?|.*[{,] *", lead
    )
    is_inside_text = re.search(rb"""[?&<]$|["'][^"']*;$""", lead)
    is_prose = not (is_setting or found["closed"]) and re.search(rb"""(\w |["'])$""", lead)
    around = text[max(0, found.start() - 200) : found.end() + 200]
    is_one = not (found["list"] or re.search(r"(?i)(?<!pas)s$", key))
    for value, is_quoted in _values(text, found):
        if _STAND_IN.fullmatch(value):
            continue
        if not is_quoted:
            number = value.rstrip("}")
            # In a vocabulary, "password" and "_password" have numbers too.
            is_pin = ending == ".json" and re.fullmatch(r"[a-z]+_password", key) and number.isdecimal()
            is_index = number.isdecimal() and int(number) <= lines and (above.strip()[-1:] or b"0").isdigit()
            if not (is_pin or ((is_setting or is_inside_text) and not is_index)) or _YAML_SYNTAX.match(value):
                continue
        if (is_one and _is_named_secret(key, value)) or (
            not is_prose and _is_likely_secret(key, value, around)
        ):
            return key
    return None


def _values(text: bytes, found: re.Match[bytes]) -> Iterator[tuple[str, bool]]:
    """Yields a key's value, or the first items of its list, and whether each is in quotes."""
    values = [] if found["list"] else [found]
    if found["list"]:
        at = found.end("list")
        while len(values) < 20 and (item := _ITEM.match(text, at)):
            values.append(item)
            if item["more"] is None:
                break
            at = item.end()
        # Outside a whole list, a bracket is the first letter of a value.
        if found["list"].endswith((b"[", b"(")) and (word := _BRACKETED.match(text, found.end("list") - 1)):
            yield word[0].decode(errors="replace"), False
    for one in values:
        value = text[slice(*one.span("value" if one["quote"] else "bare"))]
        yield value.decode(errors="replace"), bool(one["quote"])


def _is_named_secret(name: str, value: str) -> bool:
    """Says whether a name that ends in a secret's makes this value one."""
    plain = "_".join(_WORD.findall(name)).lower()
    if _CHOSEN.fullmatch(plain):
        return not (plain.startswith("env_") and _VARIABLE.fullmatch(value))
    if _ISSUED.fullmatch(plain):
        return not _VARIABLE.fullmatch(value)
    return plain.endswith("token") and bool(_RANDOM.fullmatch(value))


def _is_likely_secret(key: str, value: str, around: bytes) -> bool:
    """Judges the keys that models use too, such as `pass` and `secret_loss`, by their values and neighbours."""
    if re.fullmatch(r"[-+.e0-9]+\}*", value) and not re.fullmatch(r"[0-9]{6,}\}*", value):
        return False  # a number, but no PIN
    words = [word.lower() for word in _WORD.findall(key)]
    for count in range(1, len(words) + 1):
        name, rest = "_".join(words[:count]), words[count:]
        is_which = all(map(_WHICH.fullmatch, rest))
        if name == "pass" and is_which:
            return bool(_ACCOUNT.search(around)) or not (rest or _WORDS.fullmatch(value))
        if _is_named_secret(name, value) and not any(map(_ABOUT.fullmatch, rest)):
            is_plain = re.search(r"(passw(or)?d|passphrase|api_?key)s?$", name) and " " not in value
            if is_which or is_plain or (_RANDOM.fullmatch(value) and not name.endswith("token")):
                return True
    return False
