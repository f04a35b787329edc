"""Makes the weights beside this file again, in under a minute. Run it wherever PyTorch is installed."""

import importlib
from pathlib import Path

import torch

STEPS = 600

for name in ("classifier", "upscaler", "recurrent", "detector"):
    torch.manual_seed(0)
    file = importlib.import_module(name)
    model = file.Net()
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.03, total_steps=STEPS)
    for step in range(STEPS):
        optimiser.zero_grad()
        (loss := file.loss(model, seed=100 + step)).backward()
        optimiser.step()
        schedule.step()
    torch.save(model.state_dict(), Path(__file__).with_name(f"{name}.pt"))
    print(f"{name}: the last loss was {loss.item():.4g}")
