"""Writes nx-cpu/ and examples/blend. Run it in the image executorch-1.5.1, with this folder as the working one."""

import json
import shutil
from pathlib import Path

import numpy as np
import torch
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower


class Blend(torch.nn.Module):
    """No delegate takes its topk. Its second output can be fed into its second input."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, frame, history):
        blended = self.conv(frame).relu() + 0.5 * history
        return torch.topk(blended.flatten(1), 4).values.sigmoid(), blended


def saved(folder, role, values):
    folder.mkdir(parents=True, exist_ok=True)
    for at, value in enumerate(values):
        np.save(folder / f"{role}_{at}.npy", value.numpy())
        yield {
            "uid": f"{role}_{at}",
            "file": f"{role}_{at}.npy",
            "shape": list(value.shape),
            "dtype": "float32",
        }


torch.manual_seed(0)
torch.set_grad_enabled(False)
model, example = Blend().eval(), (torch.rand(1, 3, 8, 8), torch.rand(1, 3, 8, 8))
partitioners = {"cpu": XnnpackPartitioner(), "nx+cpu": VgfPartitioner(VgfCompileSpec("TOSA-1.0+FP"))}
for backend, partitioner in partitioners.items():
    folder = Path("../../../examples/blend" if backend == "cpu" else "nx-cpu")
    shutil.rmtree(folder, ignore_errors=True)
    lowered = to_edge_transform_and_lower(torch.export.export(model, example), partitioner=[partitioner])
    program = {
        "backend": backend,
        "inputs": list(saved(folder, "input", example)),
        "outputs": list(saved(folder / "expected", "output", model(*example))),
    }
    (folder / "model.pte").write_bytes(lowered.to_executorch().buffer)
    (folder / "program.json").write_text(json.dumps(program) + "\n")

# PyTorch's answers for ten frames: each with the example's history, and each with the last one's output.
frames, history, fed = torch.rand(10, 1, 3, 8, 8), torch.zeros(1, 3, 8, 8), []
for frame in frames:
    fed.append(history := model(frame, history)[1])
alone = [model(frame, example[1])[1] for frame in frames]
np.savez("alone.npz", input_0=frames, target_1=torch.stack(alone))
np.savez("fed.npz", input_0=frames, target_1=torch.stack(fed))
