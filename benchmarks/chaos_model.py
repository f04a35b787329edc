"""The model that the chaos benchmark exports. It should invert an image, and its data set shows whether it does."""

import torch


def build(sound: bool, draw: int):
    """Each `draw` gives the same graph, but is new to the lab's cache of exports."""
    layer = torch.nn.Conv2d(3, 3, 1)
    with torch.no_grad():
        # An unsound model has its channels swapped, which leaves float and int8 in agreement.
        layer.weight.copy_(-torch.eye(3).roll(0 if sound else 1, 0).reshape(3, 3, 1, 1))
        layer.bias.fill_(1)
    return layer, (_images(0)[0],)


def calibration():
    for image in _images(1):
        yield (image,)


def dataset():
    for image in _images(2):
        yield image, 1 - image


def _images(seed: int):
    return torch.rand(8, 1, 3, 16, 16, generator=torch.Generator().manual_seed(seed))
