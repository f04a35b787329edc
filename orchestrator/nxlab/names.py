"""Names that go into references, routes and metric labels."""

import re

from nxlab.errors import InputError


def check_name(what: str, name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise InputError(f"The {what} {name!r} cannot be used. Use up to 100 letters, digits and . + - _")
    return name
