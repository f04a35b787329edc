"""Exports models with the real toolchains, and runs the results on the real Scenario Runner."""

import shutil
import tempfile
import threading
from pathlib import Path

from nxlab.containers import sandbox
from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images, context_files
from nxlab.export.container import code_folder
from nxlab.export.exporter import Exporter
from nxlab.export.request import ExportRequest
from nxlab.export.settings import ExportLimits, image_folders
from nxlab.home import bundled
from nxlab.quality import outputs
from nxlab.runtimes.scenario.prepare import prepare
from nxlab_agent.contract import File
from support.images import built, lab_images

EXAMPLES = bundled("examples") / "models"
_RUN = """
layer=/opt/runner/emulation_layer/deploy
export LD_LIBRARY_PATH=$layer/lib VK_LAYER_PATH=$layer/share/vulkan/explicit_layer.d
export VK_INSTANCE_LAYERS=VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation
exec /opt/runner/scenario_runner/binaries/bin/scenario-runner --scenario scenario.json --output /work/out
"""


def exporter(cache, toolchains=None, **limits):
    scratch, limits = cache.with_name("toolchains"), {"spare": False, **limits}
    if not toolchains and not limits.get("allow_requirements"):
        return Exporter(lab_images(), {}, ExportLimits(**limits), cache, scratch)
    folders = image_folders(toolchains or {}, scratch)
    images = Images(BuildSettings(), cache.with_name("logs"), folders)
    return Exporter(images, toolchains or {}, ExportLimits(**limits), cache, scratch)


def request(model, *beside, **options):
    return ExportRequest({path.name: File.of(path) for path in (model, *beside)}, model.name, **options)


def export(exporter, model, *beside, progress=print, cancel=None, **options):
    return exporter.export(request(model, *beside, **options), progress, cancel or threading.Event())


def warnings_of(exported):
    return {warning["code"] for warning in exported.report["warnings"]}


def run_in(toolchain, script, out, *beside):
    """Runs a script that makes a model file."""
    image = built(toolchain).id
    command = ["python", script.name, sandbox.OUT]
    inputs = {**{path.name: path for path in (script, *beside)}, **context_files(code_folder())}
    outcome = sandbox.run(lab_images().client, image, command, inputs=inputs, out=out)
    assert outcome.ok, outcome.tail


def run_and_check(folder, out):
    """Takes the folder as a submission would, leaves the outputs in `out` and returns their check."""
    shutil.rmtree(out, ignore_errors=True)
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    with tempfile.TemporaryDirectory() as scratch:
        workload = prepare(files, "scenario.json", Path(scratch))
        shipped = {name: workload.files[name] for name in workload.info.shipped}
        image = built("virtual-device").id
        outcome = sandbox.run(lab_images().client, image, ["sh", "-c", _RUN], inputs=shipped, out=out)
        assert outcome.ok, outcome.tail
        expected = {dst: workload.files[f"expected/{dst}"] for dst in workload.info.outputs}
        return outputs.check(out, expected, workload.info)
