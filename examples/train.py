"""Trains a small language model whose attention is a variant of our own, beside the same model in eager PyTorch.

python3 examples/train.py [STEPS]
"""

import copy
import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import warploom

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORDS, LENGTH, HEADS, WIDTH = 16, 32, 2, 64

# Causal attention with a soft cap, and a penalty for distance whose slope each head learns. Its gradient is derived.
attention = warploom.kernel("""
kernel attention(q: bf16[B, H, S, D], k: bf16[B, H, S, D], v: bf16[B, H, S, D], slope: f32[H])
    -> (o: bf16[B, H, S, D]) {
  let z[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d) * rsqrt(D)
  let s[b, h, i, j] = 20 * tanh(z[b, h, i, j] / 20) - slope[h] * (i - j) if j <= i else -inf
  let top[b, h, i] = max(s[b, h, i, j] for j)
  let p[b, h, i, j] = exp(s[b, h, i, j] - top[b, h, i])
  o[b, h, i, d] = sum(bf16(p[b, h, i, j]) * v[b, h, j, d] for j) / sum(p[b, h, i, j] for j)
}""")


def eager_attention(q: Tensor, k: Tensor, v: Tensor, slope: Tensor) -> Tensor:
    place = torch.arange(q.shape[2], device=q.device)
    distance = place[:, None] - place
    z = q.float() @ k.float().mT / q.shape[3] ** 0.5
    s = 20 * torch.tanh(z / 20) - slope[:, None, None] * distance
    return s.where(distance >= 0, -torch.inf).softmax(-1).bfloat16() @ v


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.places = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.slope = nn.Parameter(torch.full((HEADS,), 0.25))
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens: Tensor, attend: Callable[..., Tensor]) -> Tensor:
        x = self.words(tokens) + self.places
        q, k, v = self.qkv(x).bfloat16().unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        logits: Tensor = self.head(x + attend(q, k, v, self.slope).transpose(1, 2).flatten(2))
        return logits


def losses(model: Model, attend: Callable[..., Tensor], steps: int) -> list[float]:
    """The task is to name the token two places back, which only attention can see."""
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-2)
    generator = torch.Generator().manual_seed(0)
    found = []
    for _ in range(steps):
        tokens = torch.randint(WORDS, (16, LENGTH), generator=generator).to(DEVICE)
        loss = F.cross_entropy(model(tokens, attend)[:, 2:].flatten(0, 1), tokens[:, :-2].flatten())
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        found.append(loss.item())
    return found


def main(steps: int = 40) -> None:
    torch.manual_seed(0)
    model = Model().to(DEVICE)
    theirs = losses(copy.deepcopy(model), eager_attention, steps)
    ours = losses(model, attention, steps)
    print("step  warploom  eager")
    for step in [*range(0, steps - 1, 5), steps - 1]:
        print(f"{step:4}  {ours[step]:8.4f}  {theirs[step]:.4f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
