"""Checks the names that go into references, routes and metric labels, and the names of hosts."""

import ipaddress
import re

from nxlab.errors import InputError

CONTROL_CHARACTER = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def check_name(what: str, name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise InputError(f"The {what} {name!r} cannot be used. Use up to 100 letters, digits and . + - _")
    return name


def is_loopback(host: str) -> bool:
    """Says whether a host is this machine. No name but localhost counts, since another may later lead elsewhere."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
