import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.errors import InputError
from nxlab.fleet.selectors import KEYS, Target, parse

PHONE = {
    "id": ["R5CT1"],
    "model": ["Pixel 11 [eng]"],
    "gpu": [],
    "android": ["17"],
    "host": ["rack1"],
    "tag": ["fast", "cooled"],
    "kind": ["android"],
    "nx": ["yes"],
}
VIRTUAL = {**PHONE, "id": ["virtual-1"], "kind": ["virtual"]}


@pytest.mark.parametrize(
    ("selector", "phone", "virtual"),
    [
        ("", True, False),
        ("model=pixel*", True, False),
        ("model=Pixel 11 [eng]", True, False),
        (" tag = fast , tag!=slow ", True, False),
        ("tag!=cooled", False, False),
        ("gpu=*", False, False),
        ("gpu!=Mali*", True, False),
        ("kind=virtual", False, True),
        ("id!=other", True, False),
        ("kind=*", True, True),
        ("id=virtual-?", False, True),
        ("android=1[67],host=rack*", True, False),
    ],
)
def test_which_devices_match(selector, phone, virtual):
    assert (Target(selector).matches(PHONE), Target(selector).matches(VIRTUAL)) == (phone, virtual)


@pytest.mark.parametrize(
    ("selector", "said"),
    [
        ("modle=x", "Did you mean 'model'?"),
        ("kind=virtaul", "Did you mean 'virtual'?"),
        ("R5CT1", "id=R5CT1"),
        ("model=", "a value"),
        ("model==x", "one ="),
        pytest.param("id=" + "[" * 30_000, "over 1,000 characters", id="long"),
    ],
)
def test_a_bad_selector_says_what_to_write(selector, said):
    with pytest.raises(InputError) as refusal:
        parse(selector)
    assert said in refusal.value.message


def test_a_pinned_model_is_no_pattern():
    assert not Target("", model="Pixel*").matches(PHONE)
    assert Target("", model="Pixel 11 [eng]").matches(PHONE)


@given(
    st.lists(st.sampled_from([*KEYS, "=", "!=", ",", "*", "[", "]", "-", "\\", " ", "é", "virtual"])).map(
        "".join
    )
)
def test_any_text_is_refused_or_means_the_same_when_shown(selector):
    try:
        terms = parse(selector)
    except InputError:
        return
    target = Target(selector)
    assert parse(str(target)) == terms
    assert Target.decode(target.encode()).mismatch(PHONE) == target.mismatch(PHONE)
