"""A side that states no backend or threads must not be given an easier ride than the one that it is held against."""

import json
from types import SimpleNamespace

import pytest

from nxlab.jobs.submit.alike import on_one_backend
from nxlab.store.records import Side
from nxlab_agent.contract import File
from support.workloads import BLEND


def model(subject):
    return Side("model", subject, None, backend=subject.get("backend", "nx"))


@pytest.mark.parametrize(
    ("a", "b", "becomes"),
    [
        (None, {}, {"backend": "cpu", "threads": 1}),
        (None, {"backend": "cpu"}, {"backend": "cpu", "threads": 1}),
        (None, {"threads": 4}, {"backend": "cpu", "threads": 4}),
        (None, {"backend": "nx"}, {"backend": "nx"}),
        ({"backend": "cpu"}, {}, {"backend": "cpu"}),
        ({}, {}, {}),
    ],
)
def test_a_model_takes_what_it_does_not_state(tmp_path, a, b, becomes):
    """Where `a` is None, it is a tag that was published with --backend cpu --threads 1."""
    described = json.loads((BLEND / "program.json").read_text()) | {"threads": 1}
    (path := tmp_path / "program.json").write_text(json.dumps(described))
    library = {"hash": SimpleNamespace(files={path.name: File.of(path)})}
    tag = Side("net@main", {"published": "net@main"}, None, workload="hash", backend="cpu")
    first = tag if a is None else model(a)
    sides = on_one_backend(SimpleNamespace(library=library, resolve=model), [first, model(b)])
    assert (sides[0], sides[1].subject) == (first, becomes)
