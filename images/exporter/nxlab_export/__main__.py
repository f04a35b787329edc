import faulthandler
import gc
import json
import os
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

from nxlab_export import failures, tasks
from nxlab_export.answer import MODEL, OUT, Made, Request, stage

_STACK_DUMP_SHARE = 0.9  # of the time limit
_GC_THRESHOLD = 100_000  # at Python's default, importing and lowering spend much of their time collecting


def export(request: Request) -> Made:
    if task := tasks.asked():
        tasks.run(request, task)
        return Made()
    # Imported late: a toolchain has only some of the frameworks, and PyTorch takes seconds to load.
    suffix = Path(request.entry).suffix.lower()
    if suffix == ".tosa":
        from nxlab_export import from_tosa

        return from_tosa.export(request)
    if suffix == ".tflite":
        from nxlab_export import from_litert

        return from_litert.export(request)
    if suffix == ".pte" and request.backend != "nx":
        from nxlab_export import from_program

        return from_program.export(request)
    if suffix == ".pte":
        from nxlab_export import from_pte

        return from_pte.export(request)
    if suffix == ".py":
        with failures.users_fault(f"{request.entry} is not valid Python"):
            compile(request.path.read_bytes(), str(request.path), "exec", dont_inherit=True)
    from nxlab_export import from_pytorch

    return from_pytorch.export(request)


def main() -> None:
    request = Request(**json.loads(Path(sys.argv[1]).read_text()))
    gc.set_threshold(_GC_THRESHOLD)
    faulthandler.enable()
    faulthandler.dump_traceback_later(request.timeout_s * _STACK_DUMP_SHARE)
    stage(f"Loading {request.entry}")
    os.chdir((MODEL / request.entry).parent)
    try:
        answer, status = asdict(export(request)), 0
    except Exception as error:
        traceback.print_exc()
        refusal = failures.as_refusal(error, request.entry)
        answer, status = {"kind": refusal.kind, "code": refusal.code, "message": str(refusal)}, 1
    (OUT / "answer.json").write_text(json.dumps(answer))
    # A thread that the model started must not keep the container alive.
    os._exit(status)


if __name__ == "__main__":
    main()
