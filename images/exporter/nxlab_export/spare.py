"""`python -m nxlab_export.spare REQUEST SECONDS`: does the imports of a PyTorch export, then waits for its request."""

import contextlib
import gc
import importlib
import sys
import time
from pathlib import Path

from nxlab_export.__main__ import main

_READY = Path("ready")  # the last of the request's files to arrive
_POLL_S = 0.02
_MODULES = (
    "nxlab_export.from_pytorch",
    "torch._dynamo",
    "torch.export._trace",
    "executorch.backends.arm.vgf",
    "executorch.kernels.quantized",
    "executorch.backends.arm.quantizer",
    "torchao.quantization.pt2e.quantize_pt2e",
    "executorch.devtools.etrecord",
    "ml_dtypes",
)

if __name__ == "__main__":
    deadline = time.monotonic() + float(sys.argv[2])
    gc.disable()
    for name in _MODULES:
        with contextlib.suppress(Exception):  # the export imports it again, and reports the failure
            importlib.import_module(name)
    gc.freeze()
    gc.enable()
    while not _READY.exists():
        if time.monotonic() > deadline:
            sys.exit()
        time.sleep(_POLL_S)
    main()
