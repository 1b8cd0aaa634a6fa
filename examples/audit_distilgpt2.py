"""Audit a training step of distilgpt2, and then one in which a kernel has a bug.

    pip install torch transformers
    python examples/audit_distilgpt2.py

The weights are Hugging Face's distilgpt2 (Apache 2.0). The second audit is written to audit.html.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kernelproof as kp

NAME = "distilbert/distilgpt2"
TEXT = "The first version of a kernel is slow and right. The second is fast, and nobody knows if it is right."


def gelu(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.gelu(x, approximate="tanh")


@torch.library.custom_op("example::fast_gelu", mutates_args=())
def fast_gelu(x: torch.Tensor) -> torch.Tensor:
    """This stands for your own kernel. It was copied from a model with another GELU."""
    return x * torch.sigmoid(1.702 * x)


class FastGelu(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return fast_gelu(x)


def main() -> int:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(NAME).to(device)
    tokens = AutoTokenizer.from_pretrained(NAME)(TEXT, return_tensors="pt").input_ids.to(device)

    with kp.audit() as audit:
        model(tokens, labels=tokens).loss.backward()
    print(audit, end="\n\n")

    # Every later layer now gets other inputs, but only the call at fault is reported.
    model.transformer.h[2].mlp.act = FastGelu()
    with torch.no_grad(), kp.audit(definitions={fast_gelu: gelu}) as broken:
        model(tokens)
    print(broken)
    Path("audit.html").write_text(broken.to_html(), encoding="utf-8")
    return 0 if audit and len(broken.failures) == 1 else 1


if __name__ == "__main__":
    sys.exit(main())
