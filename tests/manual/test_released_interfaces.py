"""A program written against any release keeps working: the interface may grow, and nothing may go."""

import re

import pytest

from fixtures.interface import INTERFACES, describe, read
from nxlab import __version__

_MEMBER = re.compile(r"(.*?)(!?)(?:>(.*))?")
# With no device attached these have no sample, and so show no labels.
_READINGS = ("temperature_celsius", "battery_ratio", "storage_free_bytes")


def breaks(then, now):
    """What a program written against `then` would miss in `now`. fixtures/interface.py has the notation."""
    found = []
    for place in then:
        if place.startswith("shape "):
            continue  # reached from the routes and settings that hold it
        if place in now:
            found += _compare(then, now, place, place, place, ())
        else:
            found.append(f"{place} is gone")
    return found


def _compare(then, now, old_place, new_place, path, above):
    if (old_place, new_place) in above:
        return
    above = (*above, (old_place, new_place))
    old, new = (
        [_MEMBER.fullmatch(member).groups() for member in members]
        for members in (then[old_place], now[new_place])
    )
    is_answer = path.startswith("answer ")
    for name, required, shape in old:
        forms = [form for form in new if _serves(form[0], name)]
        if not forms:
            yield f"{path}: {name} is gone"
        elif is_answer and required and not any(always for _, always, _ in forms):
            yield f"{path}: {name} may now be absent"
        elif shape:
            of_each_form = [
                list(_compare(then, now, f"shape {shape}", f"shape {inner}", f"{path} {name}", above))
                if inner
                # Fixed values may widen to any text, but keys must still be described.
                else [f"{path} {name}: {key} is gone" for key in then[f"shape {shape}"] if key[0] != "="]
                for _, _, inner in forms
            ]
            yield from min(of_each_form, key=len)
    for name, required, _ in new:
        if required and not is_answer and not any(was and _serves(name, known) for known, was, _ in old):
            yield f"{path}: {name} is newly required"


def _serves(new, old):
    """An argument that could be given only by name may gain a position."""
    return old in (new, re.sub(r"^\d+:", "", new))


def test_this_release_has_stored_its_interface():
    assert (INTERFACES / f"{__version__}.txt").exists(), "run tests/fixtures/interface.py"


@pytest.mark.parametrize("with_device", [False, pytest.param(True, marks=pytest.mark.docker)])
def test_nothing_that_was_released_is_gone(with_device, tmp_path):
    today = describe(tmp_path, with_device=with_device)
    for stored in sorted(INTERFACES.glob("*.txt")):
        then = read(stored)
        if not with_device:
            then |= {f"metric nxlab_device_{reading}": ["=gauge"] for reading in _READINGS}
        found = breaks(then, today)
        assert not found, "\n".join([f"Since {stored.stem}:", *found])


@pytest.mark.parametrize(
    ("place", "before", "after", "said"),
    [
        ("command nxlab submit", "--virtual=", "", "--virtual= is gone"),
        ("command nxlab submit", "--json", "--json=", "--json is gone"),
        ("command nxlab submit", "--json", "--json --owner=!", "--owner= is newly required"),
        ("command nxlab submit", "--json", "--json --owner=", None),
        ("command nxlab gc", None, None, "nxlab gc is gone"),
        ("call nxlab.client.Client.history", "1:limit", "1:metric 2:limit", "1:limit is gone"),
        ("call nxlab.client.Client.history", "1:limit", "1:limit!", "1:limit is newly required"),
        ("call nxlab.client.Client.history", "changes", "2:changes metric", None),
        ("python nxlab.documents.nightly.Point", "cycles_mark", "", "cycles_mark is gone"),
        ("request GET /api/v1/series", "query.retired", "", "query.retired is gone"),
        ("request POST /api/v1/gc", None, None, "/gc is gone"),
        ("shape PointProvenance", "firmware!", "", "points[] provenance: firmware is gone"),
        ("shape PointProvenance", "firmware!", "firmware", "firmware may now be absent"),
        ("shape PointProvenance", "firmware!", "firmware! driver!", None),
        ("shape Upload", "entry!", "entry! kind!", "upload: kind is newly required"),
        ("shape Upload", "entry!", "entry kind", None),
        ("shape Subject.precision", "=int8", "", "=int8 is gone"),
        ("metric nxlab_result_cycles", "variant", "", "variant is gone"),
        ("shape toml.StorageSettings", "keep_days", "", "storage: keep_days is gone"),
    ],
)
def test_a_break_is_told_from_an_addition(place, before, after, said):
    then, now = read(INTERFACES / "0.1.0.txt"), read(INTERFACES / "0.1.0.txt")
    if before is None:
        del now[place]
    else:
        now[place].remove(before)
        now[place] += after.split()
    found = breaks(then, now)
    assert any(said in one for one in found) if said else found == []
