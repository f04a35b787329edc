"""Runs the example models in PyTorch alone, float and quantised, and saves what they give."""

import sys

import digits
import numpy as np
import temporal_upscaler
import torch
from executorch.backends.arm.quantizer import VgfQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.vgf import VgfCompileSpec
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


def both(file):
    torch.manual_seed(0)
    model, example = file.build()
    quantizer = VgfQuantizer(VgfCompileSpec("TOSA-1.0+INT"))
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))
    observed = prepare_pt2e(torch.export.export(model.eval(), example).module(check_guards=False), quantizer)
    torch.manual_seed(2)  # as the exporter seeds calibration()
    for sample in file.calibration():
        observed(*sample)
    return {"float": model, "quantised": convert_pt2e(observed)}


saved = {}
for name, model in both(digits).items():
    right = [int(model(image[None]).argmax()) == int(label) for image, label in digits.dataset()]
    saved[f"digits_{name}"] = right
for name, model in both(temporal_upscaler).items():
    history, images = (
        torch.zeros(1, temporal_upscaler.HISTORY, temporal_upscaler.HEIGHT, temporal_upscaler.WIDTH),
        [],
    )
    for frame in (one["input_0"] for one in temporal_upscaler.dataset()):
        image, history = model(frame[None], history)
        images.append(image[0].detach().numpy())
    saved[f"frames_{name}"] = images
saved["frames_target"] = [one["target_0"].numpy() for one in temporal_upscaler.dataset()]
np.savez(f"{sys.argv[1]}/pytorch.npz", **saved)
