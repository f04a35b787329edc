import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from nxlab.errors import CancelledError, LabError
from nxlab.export.exporter import Exporter, run_task
from nxlab.export.request import ExportError
from nxlab.export.settings import ExportLimits
from support.exports import export, exporter, request

pytestmark = pytest.mark.docker
DEADLINE_S = 600


def test_a_repeated_export_needs_no_engine(tosa, tmp_path, monkeypatch):
    first = export(exporter(tmp_path / "cache"), tosa)
    os.utime(first.folder, (0, 0))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")
    offline = Exporter(
        Images(BuildSettings(), tmp_path / "logs"), {}, ExportLimits(), tmp_path / "cache", tmp_path
    )

    again = export(offline, tosa)

    assert (first.cached, again.cached) == (False, True)
    assert (again.folder, again.report) == (first.folder, first.report)
    assert again.folder.stat().st_mtime > 0
    (tmp_path / "weights.bin").write_bytes(b"new")
    for beside, options in (([tmp_path / "weights.bin"], {}), ([], {"toolchain": "executorch-1.6.0"})):
        with pytest.raises(LabError, match="Docker"):
            export(offline, tosa, *beside, **options)
    content = (vgf := next(first.folder.glob("*.vgf"))).read_bytes()
    vgf.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(LabError, match="Docker"):
        export(offline, tosa)
    vgf.write_bytes(content)
    shutil.rmtree(first.folder / "expected")
    with pytest.raises(LabError, match="Docker"):
        export(offline, tosa)


def overlapping(cache, model, *, cancelled=None):
    """Two equal exports, the first held until the second waits for it. Gives futures and progress."""
    lines, started, waiting = [], threading.Event(), threading.Event()
    cancels = [threading.Event(), threading.Event()]

    def first(line):
        lines.append(line)
        if line.startswith("Exporting"):
            started.set()
            assert waiting.wait(DEADLINE_S)

    def second(line):
        lines.append(line)
        if line.startswith("Waiting"):
            if cancelled is not None:
                cancels[cancelled].set()
            waiting.set()

    with ThreadPoolExecutor(2) as pool:
        one = pool.submit(export, exporter(cache), model, progress=first, cancel=cancels[0])
        assert started.wait(DEADLINE_S)
        two = pool.submit(export, exporter(cache), model, progress=second, cancel=cancels[1])
    return [one, two], lines


def containers_started(lines):
    return sum(line.startswith("Loading") for line in lines)


def test_equal_exports_in_flight_are_done_once(tosa, tmp_path):
    (one, two), lines = overlapping(tmp_path, tosa)
    assert containers_started(lines) == 1
    assert one.result().folder == two.result().folder


@pytest.mark.parametrize("cancelled", [0, 1])
def test_one_callers_cancel_does_not_fail_the_other(tosa, tmp_path, cancelled):
    futures, _ = overlapping(tmp_path, tosa, cancelled=cancelled)
    assert isinstance(futures[cancelled].exception(), CancelledError)
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == [futures[1 - cancelled].result().folder]


def test_a_failure_is_shared_in_flight_but_not_cached(tmp_path):
    model = tmp_path / "empty.tosa"
    model.touch()
    futures, lines = overlapping(tmp_path / "cache", model)
    one, two = (future.exception() for future in futures)
    assert (one.kind, one.message, one.folder) == (two.kind, two.message, two.folder)
    assert containers_started(lines) == 1
    with pytest.raises(ExportError):
        export(exporter(tmp_path / "cache"), model, progress=lines.append)
    assert containers_started(lines) == 2


def test_at_once_also_bounds_the_containers_of_data_sets_and_float_models(tosa, tmp_path):
    lab, heard, cancel = exporter(tmp_path / "cache", at_once=1), [], threading.Event()

    def give_up(line):
        heard.append(line)
        cancel.set()

    def start_another(line):
        if line.startswith("Loading"):
            with pytest.raises(CancelledError):
                run_task(lab, request(tosa), {"name": "dataset"}, {}, tmp_path, give_up, cancel)

    export(lab, tosa, progress=start_another)
    assert heard == ["Waiting for a turn to export"]
