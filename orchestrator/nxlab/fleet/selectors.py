"""Parses device selectors, which say which devices a run may use."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from nxlab.errors import InputError
from nxlab.limits import MAX_SELECTOR_CHARS
from nxlab.userfiles import did_you_mean

KEYS = ("id", "model", "gpu", "android", "host", "tag", "kind", "nx")
KINDS = ("android", "virtual", "host")
_VALUES = {"kind": KINDS, "nx": ("yes", "no")}
NO_NX = "it has no NX"

Traits = Mapping[str, Sequence[str]]  # a device's values for each key; none where unknown


@dataclass(frozen=True)
class Term:
    key: str
    pattern: str
    negated: bool = False

    def __str__(self) -> str:
        return f"{self.key}{'!=' if self.negated else '='}{self.pattern}"

    def holds(self, traits: Traits) -> bool:
        return any(_like(value, self.pattern) for value in traits[self.key]) != self.negated


def _like(value: str, pattern: str) -> bool:
    value, pattern = value.casefold(), pattern.casefold()
    return value == pattern or fnmatchcase(value, pattern)


@functools.lru_cache(maxsize=4096)
def parse(selector: str) -> tuple[Term, ...]:
    if len(selector) > MAX_SELECTOR_CHARS:
        message = (
            f"The device selector is over {MAX_SELECTOR_CHARS:,} characters long. Tag the devices instead."
        )
        raise InputError(message, "bad-selector")
    terms = [_term(part.strip(), selector) for part in selector.split(",") if part.strip()]
    # Leaving one phone out is not asking for a virtual device.
    asked = any(term.key == "kind" or (term.key == "id" and not term.negated) for term in terms)
    return tuple(terms) if asked else (*terms, Term("kind", "android"))


def _term(text: str, selector: str) -> Term:
    def refuse(why: str) -> InputError:
        return InputError(f"In the device selector {selector!r}, {why}", "bad-selector")

    left, equals, pattern = text.partition("=")
    if not equals:
        raise refuse(f"{text!r} is not KEY=VALUE or KEY!=VALUE. For one device, write id={text}.")
    key, pattern = left.strip().removesuffix("!").strip().lower(), pattern.strip()
    if key not in KEYS:
        raise refuse(f"{key!r} is not a key.{did_you_mean(key, KEYS)} The keys are {', '.join(KEYS)}.")
    if not pattern or pattern.startswith("="):
        raise refuse(f"{text!r} needs one = and then a value.")
    if (values := _VALUES.get(key)) and not any(_like(value, pattern) for value in values):
        raise refuse(
            f"{key} is never {pattern!r}.{did_you_mean(pattern, values)} It is {' or '.join(values)}."
        )
    return Term(key, pattern, negated=left.strip().endswith("!"))


@dataclass(frozen=True)
class Target:
    """A target is a selector, which `--each` narrows to exactly one device, or to one model and kind."""

    selector: str = ""
    id: str | None = None
    model: str | None = None
    kind: str | None = None
    needs_nx: bool = True  # It then matches no device that is known to have none.

    def mismatch(self, traits: Traits) -> str | None:
        """Says why the device does not match, or returns None if it does."""
        for key, wanted in (("id", self.id), ("model", self.model), ("kind", self.kind)):
            if wanted is not None and wanted not in traits[key]:
                return f"its {key} is not {wanted}"
        for term in parse(self.selector):
            if not term.holds(traits):
                values = ", ".join(traits[term.key])
                return f"its {term.key} is {values}" if values else f"it has no known {term.key}"
        return NO_NX if self.needs_nx and "no" in traits["nx"] else None

    def matches(self, traits: Traits) -> bool:
        return self.mismatch(traits) is None

    def __str__(self) -> str:
        if self.id is not None:
            return f"id={self.id}"
        terms = ",".join(map(str, parse(self.selector)))
        return terms if self.model is None else f"model={self.model},{terms}"

    def encode(self) -> str:
        """Open alerts are known by this text, so a target that needs NX keeps its four parts."""
        return json.dumps([self.selector, self.id, self.model, self.kind, *[False] * (not self.needs_nx)])

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def decode(text: str) -> "Target":
        return Target(*json.loads(text))
