import torch
from executorch.backends.arm.quantizer import VgfQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.vgf import VgfCompileSpec
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e


def build():
    torch.set_num_threads(1)
    net = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 3, 3, padding=1)
    )
    ex = (torch.rand(1, 3, 16, 16),)
    quantizer = VgfQuantizer(VgfCompileSpec("TOSA-1.0+INT"))
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True, is_qat=True))
    net = prepare_qat_pt2e(torch.export.export(net, ex).module(), quantizer)
    opt = torch.optim.Adam(net.parameters(), 1e-2)
    for _ in range(20):
        x = torch.rand(1, 3, 16, 16)
        opt.zero_grad()
        (net(x) - x).abs().mean().backward()
        opt.step()
    return convert_pt2e(net), ex
