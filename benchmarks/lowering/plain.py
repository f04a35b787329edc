"""The least that lowers a model file to an int8 VGF with ExecuTorch alone: python plain.py MODEL.py"""

import importlib
import runpy
import sys
from pathlib import Path

import torch
from executorch.backends.arm.quantizer import VgfQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

OUT = Path("/work/out")

importlib.import_module("executorch.kernels.quantized")
model = runpy.run_path(sys.argv[1])
module, example = model["build"]()
spec = VgfCompileSpec("TOSA-1.0+INT").dump_intermediate_artifacts_to(str(OUT))
quantiser = VgfQuantizer(spec).set_global(get_symmetric_quantization_config(is_per_channel=True))
observed = prepare_pt2e(torch.export.export(module.eval(), example).module(check_guards=False), quantiser)
for sample in model["calibration"]():
    observed(*sample)
edge = to_edge_transform_and_lower(
    torch.export.export(convert_pt2e(observed), example),
    partitioner=[VgfPartitioner(spec)],
    compile_config=EdgeCompileConfig(_check_ir_validity=False),
)
(OUT / "model.pte").write_bytes(edge.to_executorch().buffer)
