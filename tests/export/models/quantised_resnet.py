"""Quantises ResNet-18 for XNNPACK with no code of nxlab's, and saves its logits for test.npz."""

import numpy as np
import torch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from resnet import build
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

torch.set_grad_enabled(False)
config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
module = torch.export.export(*build()).module(check_guards=False)
observed = prepare_pt2e(module, xnnpack_quantizer.XNNPACKQuantizer().set_global(config))
for photo in np.load("calibration.npz")["input_0"]:
    observed(torch.tensor(photo[np.newaxis]))
quantised = convert_pt2e(observed)
logits = [quantised(torch.tensor(photo[np.newaxis]))[0] for photo in np.load("test.npz")["input_0"]]
np.save("/work/out/logits.npy", np.stack(logits))
