"""Trains the network through PyTorch's copy of the two shaders, and saves weights.pt. It needs PyTorch and NumPy."""

import numpy as np
import torch
from model import HERE, network
from scene import clip
from torch import nn
from torch.nn import functional as F

SIZE, FRAMES, CLIPS, BATCH, STEPS = 48, 8, 256, 16, 1500
FIRST_SEED = 1000  # scene.dataset() scores on others


def sampled(image: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
    """Reads square images as a linear sampler does. `at` holds x and y in their pixels."""
    grid = (2 * at + 1) / image.shape[-1] - 1
    return F.grid_sample(image, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)


def upscaled(net: nn.Module, frame: dict[str, torch.Tensor], history: torch.Tensor) -> torch.Tensor:
    steps = torch.arange(2.0 * SIZE, device=history.device)
    pixel, jitter = torch.stack(torch.meshgrid(steps, steps, indexing="xy")), frame["jitter"][..., None, None]
    current = sampled(frame["colour"], (pixel - jitter) / 2)
    earlier = sampled(history, pixel + F.interpolate(frame["motion"], scale_factor=2))
    nearness = 1 - (pixel % 2 - jitter).abs().mean(1, keepdim=True)
    change = (current - earlier).abs().mean(1, keepdim=True)
    share = F.pixel_shuffle(net(F.pixel_unshuffle(torch.cat([nearness, change], 1), 2)), 2)
    return torch.lerp(earlier, current, share)


def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    drawn = [list(clip(FIRST_SEED + number, SIZE, SIZE, FRAMES)) for number in range(CLIPS)]
    data = {
        key: torch.tensor(np.array([[one[key] for one in frames] for frames in drawn])) for key in drawn[0][0]
    }
    data = {
        key: (one.movedim(-1, 2) if one.ndim == 5 else one).float().to(device) for key, one in data.items()
    }
    net = network().to(device)
    optimiser = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=STEPS)
    for step in range(STEPS):
        batch, losses = torch.randint(CLIPS, (BATCH,)), []
        history = torch.zeros_like(data["true"][batch, 0])
        for time in range(FRAMES):
            frame = {key: one[batch, time] for key, one in data.items()}
            history = upscaled(net, frame, history)
            losses.append(F.mse_loss(history, frame["true"]))
        optimiser.zero_grad()
        torch.stack(losses).log().mean().backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 99:
            first, last = (-10 * one.log10().item() for one in (losses[0], losses[-1]))
            print(f"step {step + 1}: {first:.1f} dB on the first frame, {last:.1f} dB on the last")
    torch.save(net.cpu().state_dict(), HERE / "weights.pt")


if __name__ == "__main__":
    main()
