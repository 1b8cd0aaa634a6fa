"""The functions. Each takes keywords that plant a mistake, and is right without them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F


class Entry(NamedTuple):
    function: Callable
    inputs: tuple  # Each is a role and a shape. See data.py for the roles.
    mistakes: tuple  # Each is a dict of keywords.
    backward: bool = False  # The outputs are the gradients of the inputs, for a last input of the result's shape.

    @property
    def has_attention(self):
        return "attention" in self.function.__name__ and "written" not in self.function.__name__


def product(x, w, tail=0):
    return x @ w if not tail else x[..., :-tail] @ w[:-tail]


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


def swiglu(x, gate, up, act=F.silu, tail=0):
    return act(x @ gate) * product(x, up, tail)


def linear_gelu(x, w, bias, act=F.gelu, times=1, tail=0):
    return act(product(x, w, tail) + (bias if times == 1 else bias * times))


def mlp(x, w1, w2, act=F.relu, tail=0):
    return product(act(x @ w1), w2, tail)


def gelu_written_out(x, cubic=0.044715, scale=0.7978845608028654):
    return 0.5 * x * (1 + torch.tanh(scale * (x + cubic * x**3)))


def softmax(x, dim=-1, padding=0):
    return F.pad(x, (0, padding)).softmax(dim)[..., : x.shape[-1]] if padding else x.softmax(dim)


def log_softmax(x, dim=-1, tail=0):
    return x - x[..., :-tail].logsumexp(dim, keepdim=True) if tail else x.log_softmax(dim)


def cross_entropy(x, target, smoothing=0.0, reduction="mean"):
    return F.cross_entropy(x, target, label_smoothing=smoothing, reduction=reduction)


def mse(x, y, tail=0):
    return F.mse_loss(x, y) if not tail else (x - y).flatten()[:-tail].square().sum() / x.numel()


def layer_norm(x, weight, bias, eps=1e-5, correction=0):
    if not correction:
        return F.layer_norm(x, x.shape[-1:], weight, bias, eps)
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + eps).sqrt() * weight + bias


def rms_norm(x, weight, eps=1e-6, offset=0, tail=0):
    wide = x.float() if x.dtype.itemsize < 4 else x
    squares = wide.square() if not tail else F.pad(wide[..., :-tail].square(), (0, tail))
    return (wide * torch.rsqrt(squares.mean(-1, keepdim=True) + eps)).to(x.dtype) * (
        weight + offset if offset else weight
    )


def add_rms_norm(x, residual, weight, eps=1e-6, late=False):
    total = x + residual
    return F.rms_norm(x if late else total, x.shape[-1:], weight, eps), total


def group_norm_silu(x, weight, bias, groups=4, eps=1e-5):
    return F.silu(F.group_norm(x, groups, weight, bias, eps))


def batch_norm(x, weight, bias, eps=1e-5, per_image=False):
    if per_image:
        return F.instance_norm(x, weight=weight, bias=bias, eps=eps)
    return F.batch_norm(x, None, None, weight, bias, True, eps=eps)


def conv_relu_pool(x, w, bias, flip=False, mode="constant", pool=F.max_pool2d):
    return pool(F.relu(F.conv2d(F.pad(x, (1, 1, 1, 1), mode), w.flip(2, 3) if flip else w, bias)), 2)


def transposed_conv_tanh(x, w, bias, flip=False, act=torch.tanh):
    return act(F.conv_transpose2d(x, w.flip(2, 3) if flip else w, bias, stride=2, padding=1))


def attention(q, k, v, scale=None, tail=0):
    return F.scaled_dot_product_attention(q, *(one[..., :-tail, :] if tail else one for one in (k, v)), scale=scale)


def causal_attention(q, k, v, scale=None, diagonal=0):
    mask = torch.ones(q.shape[-2], k.shape[-2], dtype=bool, device=q.device).tril(diagonal) if diagonal else None
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=not diagonal, scale=scale)


def attention_written_out(q, k, v, window=64, cap=30.0):
    scores = torch.tanh(q @ k.mT / (math.sqrt(q.shape[-1]) * cap)) * cap
    distance = torch.arange(q.shape[-2], device=q.device)[:, None] - torch.arange(k.shape[-2], device=q.device)
    return scores.masked_fill((distance < 0) | (distance >= window), -math.inf).softmax(-1) @ v


def rotary(x, base=10000.0, sign=-1):
    half = x.shape[-1] // 2
    angles = torch.arange(x.shape[-2], device=x.device)[:, None] * base ** (-torch.arange(half, device=x.device) / half)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat((x[..., :half] * cos + sign * x[..., half:] * sin, x[..., half:] * cos + x[..., :half] * sin), -1)


def cumsum(x, exclusive=False, block=0):
    if block:
        return torch.cat([part.cumsum(-1) for part in x.split(block, -1)], -1)
    return x.cumsum(-1) - x if exclusive else x.cumsum(-1)


def linear_scan(gate, x, reset=0, act=torch.sigmoid):
    state, states = torch.zeros_like(x[:, 0]), []
    for time in range(x.shape[1]):
        state = x[:, time] if time == reset else act(gate[:, time]) * state + x[:, time]
        states.append(state)
    return torch.stack(states, 1)


def lstm_cell(x, cell, w, forget_bias=0, swap=False):
    i, f, g, o = (x @ w).chunk(4, -1)
    i, f = (f, i) if swap else (i, f + forget_bias if forget_bias else f)
    cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return o.sigmoid() * cell.tanh(), cell


def router(x, w, normalise=True, largest=True):
    weights, experts = (x @ w).softmax(-1).topk(2, largest=largest)
    return weights / weights.sum(-1, keepdim=True) if normalise else weights, experts


def matmul_argmax(x, w, pick=torch.argmax, tail=0):
    return pick(product(x, w, tail), -1)


def huber_branch(x, y, delta=1.0, half=0.5):
    gap = (x - y).abs()
    return torch.where(gap < delta, half * gap * gap, delta * (gap - 0.5 * delta))


def cosine(x, y, tail=0, squared=False):
    if squared:
        return (x * y).sum(-1) / (x.square().sum(-1) * y.norm(dim=-1))
    return F.cosine_similarity(*(one[..., :-tail] if tail else one for one in (x, y)), dim=-1)


def adam_step(parameter, gradient, mean, squares, eps=1e-8, beta=0.9, decay=0.01):
    parameter, mean, squares = parameter.clone(), mean.clone(), squares.float()
    mean.lerp_(gradient, 1 - beta)
    squares = 0.999 * squares + 0.001 * gradient.float().square()
    return parameter.mul_(1 - 0.1 * decay).sub_(0.1 * mean / (squares.sqrt() + eps)), mean


def _x(*shape):
    return "data", shape


def _w(*shape):
    return "weight", shape


ROWS, IMAGE, HEADS = _x(48, 1000), _x(4, 16, 24, 24), (_x(1, 3, 160, 64),) * 3
SCALE, BIAS, CHANNEL = ("scale", (1000,)), ("bias", (1000,)), (("scale", (16,)), ("bias", (16,)))
_TAILS = ({"tail": 1}, {"tail": 8})
_EPS = ({"eps": 1e-3}, {"eps": 1e-6})

FORWARD = {
    entry.function.__name__: entry
    for entry in (
        Entry(swiglu, (_x(64, 520), _w(520, 384), _w(520, 384)), ({"act": F.gelu}, *_TAILS)),
        Entry(linear_gelu, (_x(64, 520), _w(520, 384), ("bias", (384,))), ({"act": tanh_gelu}, {"times": 0}, *_TAILS)),
        Entry(mlp, (_x(64, 256), _w(256, 520), _w(520, 128)), ({"act": F.leaky_relu}, *_TAILS)),
        Entry(gelu_written_out, (ROWS,), ({"cubic": 0.0447}, {"cubic": 0.0}, {"scale": 0.8})),
        Entry(softmax, (ROWS,), ({"dim": 0}, {"padding": 24})),
        Entry(log_softmax, (ROWS,), ({"dim": 0}, *_TAILS)),
        Entry(cross_entropy, (ROWS, ("class", (48,))), ({"smoothing": 0.1}, {"reduction": "sum"})),
        Entry(mse, (ROWS, ROWS), ({"tail": 128}, {"tail": 896})),
        Entry(layer_norm, (ROWS, SCALE, BIAS), ({"correction": 1}, *_EPS)),
        Entry(rms_norm, (ROWS, SCALE), ({"eps": 1e-5}, {"offset": 1}, *_TAILS)),
        Entry(add_rms_norm, (ROWS, ROWS, SCALE), ({"eps": 1e-5}, {"late": True})),
        Entry(group_norm_silu, (IMAGE, *CHANNEL), ({"groups": 8}, *_EPS)),
        Entry(batch_norm, (IMAGE, *CHANNEL), ({"per_image": True}, *_EPS)),
        Entry(
            conv_relu_pool,
            (IMAGE, ("filter", (32, 16, 3, 3)), ("bias", (32,))),
            ({"flip": True}, {"mode": "replicate"}, {"pool": F.avg_pool2d}),
        ),
        Entry(
            transposed_conv_tanh,
            (_x(2, 16, 16, 16), ("filter", (16, 16, 4, 4)), ("bias", (16,))),
            ({"flip": True}, {"act": F.hardtanh}),
        ),
        Entry(attention, HEADS, ({"scale": 0.12}, {"tail": 1}, {"tail": 32})),
        Entry(causal_attention, HEADS, ({"scale": 1.0}, {"diagonal": 1})),
        Entry(attention_written_out, HEADS, ({"window": 65}, {"cap": 50.0})),
        Entry(rotary, HEADS[:1], ({"base": 10240.0}, {"sign": 1})),
        Entry(cumsum, (ROWS,), ({"exclusive": True}, {"block": 512})),
        Entry(linear_scan, (_x(8, 12, 128),) * 2, ({"reset": 8}, {"act": F.hardsigmoid})),
        Entry(lstm_cell, (_x(64, 256), _x(64, 96), _w(256, 384)), ({"forget_bias": 1}, {"swap": True})),
        Entry(router, (_x(256, 264), _w(264, 16)), ({"normalise": False}, {"largest": False})),
        Entry(matmul_argmax, (_x(256, 264), _w(264, 100)), ({"pick": torch.argmin}, {"tail": 8})),
        Entry(huber_branch, (ROWS, ROWS), ({"delta": 1.1}, {"half": 1.0})),
        Entry(cosine, (ROWS, ROWS), ({"squared": True}, *_TAILS)),
        Entry(adam_step, (ROWS, ROWS, ROWS, ("scale", (48, 1000))), ({"decay": 0}, {"beta": 0.99}, {"eps": 1e-3})),
    )
}
_GRADIENTS = {
    "swiglu": (64, 384),
    "mlp": (64, 128),
    "softmax": ROWS[1],
    "layer_norm": ROWS[1],
    "rms_norm": ROWS[1],
    "conv_relu_pool": (4, 32, 12, 12),
    "causal_attention": HEADS[0][1],
}
CATALOGUE = FORWARD | {
    f"{name} backward": FORWARD[name]._replace(inputs=(*FORWARD[name].inputs, ("gradient", shape)), backward=True)
    for name, shape in _GRADIENTS.items()
}


def as_function(entry, forward):
    """The function that is judged, given its forward part."""

    def gradients(*inputs):
        leaves = [tensor.detach().requires_grad_() for tensor in inputs[:-1]]
        return torch.autograd.grad(forward(*leaves), leaves, inputs[-1])

    return gradients if entry.backward else forward
