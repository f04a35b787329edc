"""Writes an ONNX model that warps a wide strip of five channels, and samples for it."""

import sys
from pathlib import Path

import numpy as np
import onnx

out, chance = Path(sys.argv[1]), np.random.default_rng(0)
model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["": 20]>
    warp (float[1, 5, 2, 1920] image, float[1, 2, 1920, 2] motion) => (float[1, 5, 2, 1920] warped) {
        grid = Add(places, motion)
        warped = GridSample <padding_mode = "border", align_corners = 1> (image, grid)
    }
""")
places = np.stack(np.meshgrid(np.linspace(-1, 1, 1920), [-1, 1]), -1)[np.newaxis]
model.graph.initializer.append(onnx.numpy_helper.from_array(places.astype("f4"), "places"))
onnx.save(model, out / "warp.onnx")
stripes = 0.5 + 0.5 * np.sin(np.arange(1920) * 0.4 + chance.uniform(0, 6, (4, 5, 2, 1)))
motion = chance.uniform(-0.004, 0.004, (4, 2, 1920, 2))
np.savez(out / "warp.npz", input_0=stripes.astype("f4"), input_1=motion.astype("f4"))
