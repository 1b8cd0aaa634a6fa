"""Classify a picture with a pretrained ResNet-18, running every layer on a kernelproof server and verifying each.

    pip install huggingface_hub scikit-image
    kernelproof serve &
    python examples/resnet18.py

The weights are timm's resnet18.a1_in1k (Wightman, Touvron and Jegou; Apache 2.0). The default picture is
scikit-image's "chelsea" (Stefan van der Walt; CC0), a cat: ImageNet's domestic cats are classes 281 to 285.
"""

import argparse
import sys

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np
from safetensors.numpy import load_file
from skimage import color, data, io, transform

import kernelproof as kp

SIZE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class VerifiedResNet:
    def __init__(self, node: kp.Client, weights: dict[str, np.ndarray], dtype: str) -> None:
        self.node, self.weights, self.dtype = node, weights, dtype
        self.reports: list[kp.Report] = []

    def top_classes(self, picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = self.conv("conv1", "bn1", picture.astype(self.dtype), stride=2, epilogue="relu(y)")
        x = self.layer("maxpool", kp.Pool("max", 3, stride=2, padding=1, layout="NHWC"), x)
        for stage in (1, 2, 3, 4):
            x = self.block(f"layer{stage}.0", x, stride=1 if stage == 1 else 2)
            x = self.block(f"layer{stage}.1", x, stride=1)
        x = self.layer("avgpool", kp.Pool("avg", None, layout="NHWC"), x)
        dense = self.weights["fc.weight"][:, None, None, :].astype(self.dtype)
        logits = self.layer("fc", kp.Conv(layout="NHWC"), x, dense, self.weights["fc.bias"])
        return self.layer("top 5", kp.TopK(5), logits.ravel())

    def block(self, name: str, x: np.ndarray, stride: int) -> np.ndarray:
        shortcut = x if stride == 1 else self.conv(f"{name}.downsample.0", f"{name}.downsample.1", x, stride=stride)
        x = self.conv(f"{name}.conv1", f"{name}.bn1", x, stride=stride, epilogue="relu(y)")
        return self.conv(f"{name}.conv2", f"{name}.bn2", x, shortcut, epilogue="relu(y + a)")

    def conv(
        self, name: str, norm: str, x: np.ndarray, *extras: np.ndarray, stride: int = 1, epilogue: str | None = None
    ) -> np.ndarray:
        """A convolution with its batch norm folded into the weights and the bias."""
        scale = self.weights[f"{norm}.weight"] / np.sqrt(self.weights[f"{norm}.running_var"] + 1e-5)
        bias = self.weights[f"{norm}.bias"] - self.weights[f"{norm}.running_mean"] * scale
        w = (self.weights[f"{name}.weight"] * scale[:, None, None, None]).transpose(0, 2, 3, 1).astype(self.dtype)
        op = kp.Conv(stride=stride, padding=w.shape[1] // 2, layout="NHWC", epilogue=epilogue)
        return self.layer(name, op, x, w, bias, *extras)

    def layer(self, name: str, op: kp.Conv | kp.Pool | kp.TopK, *inputs: np.ndarray):
        output = self.node.run(op, *inputs)
        report = self.node.verify(op, *inputs, actual=output)
        self.reports.append(report)
        print(f"{name:22} pass  max error {report.stats.max_abs_error:.1e}" if report else f"{name}\n{report}")
        return output


def load_picture(path: str | None) -> np.ndarray:
    picture = io.imread(path) if path else data.chelsea()
    picture = color.gray2rgb(picture) if picture.ndim == 2 else picture[..., :3]
    side = min(picture.shape[:2])
    top, left = ((size - side) // 2 for size in picture.shape[:2])
    square = transform.resize(picture[top : top + side, left : left + side], (SIZE, SIZE))
    return ((square - MEAN) / STD)[None]


def download_weights() -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", nargs="?")
    parser.add_argument("--server", default="127.0.0.1:50051", help="host:port, or 'local' for no server")
    parser.add_argument("--dtype", default="float16", choices=["float16", "bfloat16", "float32"])
    parser.add_argument("--weights", help="a .safetensors file, in place of the download")
    arguments = parser.parse_args()

    with kp.Client(arguments.server) as node:
        print(f"Running on {node.info().devices[0].name}")
        model = VerifiedResNet(node, load_file(arguments.weights or download_weights()), arguments.dtype)
        _, classes = model.top_classes(load_picture(arguments.picture))
    print(f"{sum(map(bool, model.reports))} of {len(model.reports)} layers pass. ImageNet classes: {classes.tolist()}")
    return 0 if all(model.reports) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (kp.Error, OSError) as error:
        sys.exit(f"error: {error}")
