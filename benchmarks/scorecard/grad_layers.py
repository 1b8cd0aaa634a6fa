"""python -m benchmarks.scorecard.grad_layers --cases 756: PyTorch's gradients of real networks' layers, on a GPU.

Each layer's gradients come in each dtype and layout, on normal data and on data of one sign, in a shuffled order.
"""

import itertools
import random

import torch

import kernelproof as kp

from .grad_cases import Case, named_shapes
from .grad_sources import cuda_outputs
from .matmul import judge_honest, main

_LAYERS = (
    (kp.Conv(2, 3), (16, 3, 224, 224), (64, 3, 7, 7)),  # ResNet-50
    (kp.Conv(1, 1), (32, 64, 56, 56), (64, 64, 3, 3)),
    (kp.Conv(), (16, 64, 56, 56), (256, 64, 1, 1)),
    (kp.Conv(2, 1), (16, 128, 56, 56), (128, 128, 3, 3)),
    (kp.Conv(2), (16, 256, 28, 28), (512, 256, 1, 1)),
    (kp.Conv(1, 1), (32, 256, 14, 14), (256, 256, 3, 3)),
    (kp.Conv(1, 1), (32, 512, 7, 7), (512, 512, 3, 3)),
    (kp.Conv(1, 2), (32, 64, 27, 27), (192, 64, 5, 5)),  # AlexNet
    (kp.Conv(1, 1, groups=32), (16, 256, 28, 28), (256, 8, 3, 3)),  # ResNeXt
    (kp.Conv(1, 1, groups=144), (16, 144, 56, 56), (144, 1, 3, 3)),  # MobileNet
    (kp.Conv(1, 3, groups=192), (16, 192, 28, 28), (192, 1, 7, 7)),  # ConvNeXt
    (kp.Conv(16), (8, 3, 224, 224), (768, 3, 16, 16)),  # ViT's patches
    (kp.Conv(1, 6, 6), (4, 256, 33, 33), (128, 256, 3, 3)),  # DeepLab
    (kp.Conv(1, 1), (4, 16, 512, 512), (16, 16, 3, 3)),  # U-Net
    (kp.Conv(1, 1), (2, 32, 32, 32, 32), (32, 32, 3, 3, 3)),  # 3-D U-Net
    (kp.Conv(1, 1), (4, 80, 3000), (384, 80, 3)),  # Whisper
    (kp.ConvTranspose(2, 1), (32, 256, 8, 8), (256, 128, 4, 4)),  # DCGAN
    (kp.ConvTranspose(2, 1, output_padding=1), (2, 128, 64, 64), (128, 64, 3, 3)),  # CycleGAN
    (kp.ConvTranspose(8, 4), (4, 256, 256), (256, 128, 16)),  # HiFi-GAN
    (kp.Pool("max", 3, 2, 1), (8, 64, 112, 112)),  # ResNet
    (kp.Pool("avg", None), (32, 2048, 7, 7)),
    (kp.Pool("avg", 3, 1, 1), (8, 192, 35, 35)),  # Inception
    (kp.Pool("max", 13, 1, 6), (4, 256, 20, 20)),  # YOLO's pyramid
    (kp.Pool("max", 3, 2, 1), (2, 32, 16, 56, 56)),  # I3D
    (kp.Pool("avg", 3, 1, 1), (2, 32, 16, 28, 28)),
)
_WRT = {kp.Conv: ("x", "w", "bias"), kp.ConvTranspose: (None, "x", "w"), kp.Pool: ("x",)}
_DATA = {"normal": torch.randn, "one-signed": torch.rand}
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_PROBLEMS = [
    (layer, *rest)
    for layer in _LAYERS
    for rest in itertools.product(_WRT[type(layer[0])], _DTYPES, _DATA, (False, True))
]
random.Random(0).shuffle(_PROBLEMS)


class _CaseOnGpu(Case):
    def in_layout(self, tensor):
        return (tensor.movedim(1, -1) if self.channels_last and tensor.ndim > 1 else tensor).contiguous()


def score(seed, sources, with_faults):
    layer, wrt, dtype, data, channels_last = _PROBLEMS[seed % len(_PROBLEMS)]
    generator, (op, *shapes) = torch.Generator("cuda").manual_seed(seed), layer
    named = named_shapes(layer, wrt, bias=wrt is None)
    tensors = {name: _DATA[data](shape, generator=generator, device="cuda") for name, shape in named.items()}
    if wrt in ("w", "bias"):  # An output that overflows says nothing about the sum.
        tensors["dy"] /= 256
    tensors = {name: tensor.to(dtype) for name, tensor in tensors.items()}
    case = _CaseOnGpu(seed, data, op.resolve(*shapes), wrt, tensors, channels_last)
    return [
        judge_honest(case, name, case.in_layout(output), uses) for name, output, uses in cuda_outputs(case, case.inputs)
    ]


if __name__ == "__main__":
    raise SystemExit(main(__doc__, score, ["cuda"], "cuda"))
