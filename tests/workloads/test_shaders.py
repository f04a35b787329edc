import json
import random

import pytest

from nxlab.errors import InputError
from support.workloads import resources_of, set_fields


@pytest.fixture
def inlined(sharpen, ready):
    """The lines that are shipped for a shader, given the files beside it."""

    def lines(files, **fields):
        for name, text in files.items():
            (sharpen / name).parent.mkdir(exist_ok=True)
            (sharpen / name).write_text(text)
        set_fields(sharpen, "to_luma", src="main.comp", **fields)
        return [line for line in ready(sharpen).files["main.comp"].read_text().split("\n") if line.strip()]

    return lines


def test_nothing_depends_on_the_runners_working_directory(sharpen, ready):
    files = ready(sharpen).files
    assert "include_dirs" not in resources_of(json.loads(files["scenario.json"].read_text()))["to_luma"]
    text = files["shaders/to_luma.comp"].read_text()
    assert "#include" not in text
    assert "ivec3 levels_at(" in text


def test_lines_keep_their_places(inlined):
    files = {"main.comp": 'one\n#include "a.h"\nthree', "lib/a.h": '#include "../b.h"\nA', "b.h": "B"}
    assert inlined(files, include_dirs=["lib"]) == [
        "one",
        '#line 1 "lib/a.h"',
        '#line 1 "b.h"',
        "B",
        '#line 2 "lib/a.h"',
        "A",
        '#line 3 "main.comp"',
        "three",
    ]


@pytest.mark.parametrize(("language", "winner"), [("GLSL", "TWO"), ("HLSL", "ONE")])
def test_folders_are_searched_in_the_compilers_order(inlined, language, winner):
    files = {"main.comp": '#include "a.h"', "one/a.h": "ONE", "two/a.h": "TWO"}
    assert inlined(files, include_dirs=["one", "two"], type=language)[1] == winner


def test_an_include_that_may_not_be_wanted_may_be_missing(inlined):
    text = '/*\n#include "a.h"\n*/\n// #include "b.h"\n#ifdef X\n#include "c.h"\n#endif'
    lines = [line for line in inlined({"main.comp": text}) if not line.startswith("#line")]
    assert lines == text.replace('#include "c.h"', "#error include not found: c.h").split("\n")


def test_headers_may_include_each_other(inlined):
    files = {
        "main.comp": '#include "a.h"',
        "a.h": '#pragma once\n#include "b.h"\nA',
        "b.h": '#include "a.h"\nB',
    }
    lines = inlined(files)
    assert [line for line in lines if not line.startswith("#")] == ["B", "A"]
    assert lines[0].startswith("#ifndef")


def test_a_missing_include_is_refused_with_its_line(sharpen, refusal):
    (sharpen / "shaders/include/pixels.glsl").rename(sharpen.parent / "pixels.glsl")
    assert "shaders/to_luma.comp, line 6: the include 'pixels.glsl' was not found" in refusal(sharpen)
    set_fields(sharpen, "to_luma", include_dirs=[".."])
    assert "leaves the workload's folder" in refusal(sharpen)


def test_includes_that_multiply_are_cut_off(sharpen, refusal):
    for n in range(30):
        (sharpen / f"{n}.h").write_text(f'#include "{n + 1}.h"\n' * 2)
    (sharpen / "30.h").write_text("x" * 10_000)
    set_fields(sharpen, "to_luma", src="0.h")
    assert "past the limit of 16 MiB" in refusal(sharpen)


@pytest.mark.parametrize("seed", range(5))
def test_only_the_include_is_replaced(sharpen, ready, seed):
    rng = random.Random(seed)
    pieces = [
        b"x",
        b" ",
        b"\n",
        b"\xe9",
        b'"',
        b"\n#define A \\\n1\n",
        b"/* \n#include <no> */",
        b"// \\\n#include <no>\n",
    ]
    before, after, header = (
        b"//\n" + b"".join(rng.choices(pieces, k=200)).replace(b'"', b'""') for _ in range(3)
    )
    (sharpen / "main.comp").write_bytes(before + b'\n#include "a.h"\n' + after)
    (sharpen / "a.h").write_bytes(header)
    set_fields(sharpen, "to_luma", src="main.comp")
    resumed = b'#line %d "main.comp"' % (before.count(b"\n") + 3)
    assert ready(sharpen).files["main.comp"].read_bytes() == b"\n".join(
        [before, b'#line 1 "a.h"', header, resumed, after]
    )


def test_an_include_with_no_extension_names_the_extension(inlined):
    files = {"main.comp": '#version 460\n#include "a.h"', "a.h": "A"}
    with pytest.raises(
        InputError, match=r"main.comp, line 2: .*#extension GL_GOOGLE_include_directive : require"
    ):
        inlined(files)
    files["main.comp"] = '#version 460\n#extension GL_GOOGLE_include_directive: enable\n#include "a.h"'
    assert "A" in inlined(files)
