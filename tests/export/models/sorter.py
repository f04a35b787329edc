import torch


class Sorter(torch.nn.Module):
    def forward(self, x):
        ranked = torch.sort(torch.sigmoid(x)).values
        return torch.tanh(ranked)


def build():
    return Sorter(), (torch.randn(1, 16),)
