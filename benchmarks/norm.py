"""The nuclear norm with its gradient, against torch.svd, on two threads."""

import torch
from timing import in_turn

from nudg import nuclear_norm


def compare(rows):
    features = torch.randn(rows, 2048).relu().requires_grad_()
    plain, fast, ratio = in_turn(
        lambda: torch.autograd.grad(torch.svd(features).S.sum(), features),
        lambda: torch.autograd.grad(nuclear_norm(features), features),
        rounds=200,
    )
    print(f"{rows}×2048: torch.svd {plain * 1e3:.1f} ms, nudg {fast * 1e3:.1f} ms, {ratio:.1f} times as fast")


if __name__ == "__main__":
    torch.set_num_threads(2)
    torch.manual_seed(0)
    compare(96)
    compare(160)
