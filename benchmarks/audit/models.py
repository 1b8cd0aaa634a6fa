"""One training step of each model.

The weights are timm's resnet18.a1_in1k (Wightman, Touvron and Jegou) and Hugging Face's distilgpt2, both Apache 2.0.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from .resnet import ResNet

_TEXT = (
    "A convolution slides a small filter over an image and adds up the products at each place. Most of the time in "
    "training goes to such sums, and to the products of matrices, so people rewrite them for every new chip. The first "
    "version is slow and right. The second is fast, and wrong only when the number of channels is not a multiple of "
    "eight, which nobody notices until the loss stops falling three days later. "
)


class Model(NamedTuple):
    module: torch.nn.Module
    loss: Callable[[torch.nn.Module], torch.Tensor]
    device: str
    autocast: bool

    def fresh(self) -> "Model":
        return self._replace(module=copy.deepcopy(self.module))

    def step(self, update: bool = True) -> list[torch.Tensor]:
        """Returns all that the step computed: the loss, the gradients and the new state."""
        torch.manual_seed(0)
        optimizer = torch.optim.SGD(self.module.parameters(), lr=1e-3)
        with torch.autocast(self.device, torch.bfloat16, enabled=self.autocast):
            loss = self.loss(self.module)
        loss.backward()
        if update:
            optimizer.step()
        return [loss, *(one.grad for one in self.module.parameters()), *self.module.state_dict().values()]


def resnet18(device: str, pretrained: bool, batch: int, size: int) -> tuple[Any, Any]:
    module = ResNet()
    if pretrained:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        module.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    # Photographs are smooth, with some grain.
    images = functional.interpolate(torch.randn(batch, 3, 12, 12), size, mode="bicubic")
    images, labels = (images + torch.randn_like(images) / 8).to(device), torch.randint(1000, (batch,)).to(device)
    return module, lambda module: functional.cross_entropy(module(images), labels)


def distilgpt2(device: str, pretrained: bool, batch: int, size: int) -> tuple[Any, Any]:
    import transformers

    if pretrained:
        module = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        words = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")(_TEXT).input_ids
        tokens = torch.tensor(words).repeat(batch * size)[: batch * size].view(batch, size).to(device)
    else:
        module = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
        tokens = torch.randint(module.config.vocab_size, (batch, size)).to(device)
    return module, lambda module: module(tokens, labels=tokens).loss


# Each has its usual batch, and its images' side or its number of tokens.
MODELS = {"resnet18": (resnet18, 8, 224), "distilgpt2": (distilgpt2, 2, 64)}


def load(name: str, device: str, autocast: bool, pretrained: bool, batch: int | None, size: int | None) -> Model:
    torch.manual_seed(0)
    make, usual_batch, usual_size = MODELS[name]
    module, loss = make(device, pretrained, batch or usual_batch, size or usual_size)
    return Model(module.to(device).train(), loss, device, autocast)
