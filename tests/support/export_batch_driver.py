"""Runs in a toolchain: the real exporter for each of /work/in/cases/*, in forks that share one import."""

import contextlib
import gc
import importlib
import os
import shutil
import sys
from pathlib import Path

IN, OUT, DONE = Path("/work/in"), Path("/work/out"), Path("/work/in/done")

gc.disable()
for module in ("backends.arm.vgf", "backends.arm.quantizer", "devtools", "exir"):
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module(f"executorch.{module}")
gc.freeze()
gc.enable()

for case in sorted((IN / "cases").iterdir()):
    placed = [path.rename(IN / path.name) for path in list(case.iterdir())]
    if not (child := os.fork()):
        log = os.open(OUT / "export.log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        sys.argv[1:] = ["request.json"]
        importlib.invalidate_caches()
        if case.name.endswith("-plain"):
            importlib.import_module("nxlab_export.shortcuts").install = lambda: None
        importlib.import_module("nxlab_export.__main__").main()
    os.waitpid(child, 0)
    (DONE / case.name).mkdir(parents=True)
    for path in list(OUT.iterdir()):
        path.rename(DONE / case.name / path.name)
    for path in placed:
        path.rename(case / path.name)
shutil.copytree(DONE, OUT, dirs_exist_ok=True)
