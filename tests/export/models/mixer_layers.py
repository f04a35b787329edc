import torch


class Mixer(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = torch.nn.Parameter(gain)

    def forward(self, a, b, c):
        early = c * self.gain - b
        return {"late": torch.sigmoid(early) + a, "early": early}
