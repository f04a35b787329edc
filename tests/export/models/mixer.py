"""Three inputs and two outputs, all of one shape. Its layer and its weights are in files beside it."""

import numpy as np
import torch
from mixer_layers import Mixer


def build():
    a, b, c = torch.from_numpy(np.load("mixer_inputs.npy"))
    return Mixer(torch.from_numpy(np.load("mixer_gain.npy"))), (a, b, c)
