"""The nuclear norm of a batch of features, its penalty, and two measures of rank.

Shi, Ming, Fan, Sala and Liang, "Domain Generalization via Nuclear Norm Regularization", CPAL 2024.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.autograd.function import once_differentiable

# The compute capabilities of the P100, V100, A100, H100 and B200 families. On other cards, such as the T4
# and every GeForce, float64 is 32 to 64 times slower than float32.
_FAST_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}
# The smallest singular value that the iteration resolves, as a share of ‖Z‖_F. Any smaller, and it would
# blow up rounding errors into directions of their own.
_RESOLVED = {torch.float64: 1e-9, torch.float32: 1e-5}


def nuclear_norm(features: Tensor) -> Tensor:
    """The sum of the singular values of an n×d matrix.

    For the thin SVD Z = UΣVᵀ the gradient is UVᵀ. Directions whose singular value is zero to rounding
    get none, which is the smallest subgradient. Input that is not finite gives NaN. The result is
    float32, or float64 for float64 input, under autocast too. It can be differentiated once.

    It is computed in float64, except on CUDA cards where that is slow, such as the T4 and GeForce cards.
    Those use float32, never TF32. The value is then good to 1e-5, and the gradient to 1e-3 along the
    singular values above 1e-5·‖Z‖_F. Below that it fades towards zero, and the null directions of a
    matrix of low rank can keep a few percent. Float64 input takes float64 on any card.

    >>> round(nuclear_norm(torch.tensor([[3.0, 0.0], [4.0, 5.0]])).item(), 4)
    8.9443
    """
    return _NuclearNorm.apply(_wide(features))


class NuclearNormPenalty(nn.Module):
    """`weight` · ‖Z‖_* / n for n rows of features, once `step` has passed `delay`.

    Under DistributedDataParallel, Z is the rows of all the processes in `group`, which by default is all of
    them. The shares' own norms would add up to another penalty. As with SyncBatchNorm, every process must
    then make the call. Each keeps to its own rows where gradients are off, or without `whole_batch`.

    >>> penalty = NuclearNormPenalty(weight=0.01, delay=100)
    >>> features = torch.tensor([[3.0, 0.0], [4.0, 5.0]])
    >>> [round(penalty(features, step).item(), 6) for step in (100, 101)]
    [0.0, 0.044721]
    """

    def __init__(
        self, weight: float = 0.01, delay: int = 100, *, whole_batch: bool = True, group: Any = None
    ) -> None:
        super().__init__()
        if not 0 <= weight < float("inf"):
            raise ValueError(f"The weight must be zero or more, not {weight}.")
        self.weight = weight
        self.delay = delay
        self.whole_batch, self.group = whole_batch, group

    def forward(self, features: Tensor, step: int | None = None) -> Tensor:
        """The term to add to the loss. Steps count from 0; without one there is no delay."""
        if self.weight == 0 or (step is not None and step <= self.delay):
            return features.new_zeros((), dtype=_result_type(features))
        if (
            self.whole_batch
            and torch.is_grad_enabled()
            and distributed.is_available()
            and distributed.is_initialized()
        ):
            features = _gathered(features.to(_result_type(features)), self.group)
        return nuclear_norm(features) * (self.weight / max(1, len(features)))

    def extra_repr(self) -> str:
        return f"weight={self.weight}, delay={self.delay}"


def stable_rank(features: Tensor) -> Tensor:
    """‖Z‖_F² / ‖Z‖₂², of the features as given, without centring. A zero matrix has rank 0.

    >>> stable_rank(torch.diag(torch.tensor([2.0, 1.0]))).item()
    1.25
    """
    return _relative_spectrum(features).square().sum()


def effective_rank(features: Tensor) -> Tensor:
    """The exponential of the entropy of the singular values' shares (Roy and Vetterli, 2007).

    >>> round(effective_rank(torch.eye(3)).item(), 4)
    3.0
    """
    values = _relative_spectrum(features)
    total = values.sum()
    return torch.where(total == 0, 0, torch.special.entr(values / total).sum().exp())


def singular_values(features: Tensor) -> Tensor:
    """The singular values in falling order, without a gradient."""
    return _as_result(_spectrum(features), features)


def _gathered(own: Tensor, group: Any) -> Tensor:
    """The rows of every process, of which each may have any number.

    All get the same norm, and each passes its gradient to its own rows alone. DistributedDataParallel
    takes the mean of those gradients where their sum is wanted, so they are scaled up to match.
    """
    processes, rank = distributed.get_world_size(group), distributed.get_rank(group)
    counts = own.new_zeros(processes, dtype=torch.int64)
    counts[rank] = len(own)
    distributed.all_reduce(counts, group=group)
    sizes = counts.tolist()
    whole = own.new_zeros(sum(sizes), *own.shape[1:])
    shares = list(whole.split(sizes))
    shares[rank].copy_(own.detach())
    distributed.all_reduce(whole, group=group)
    shares[rank] = shares[rank] + processes * (own - own.detach())
    return torch.cat(shares)


def _relative_spectrum(features: Tensor) -> Tensor:
    values = _spectrum(features)
    return _as_result(values / values[:1].clamp_min(torch.finfo(torch.float64).tiny), features)


def _spectrum(features: Tensor) -> Tensor:
    _, gram, scale = _gram(_wide(features).detach())
    return torch.linalg.eigvalsh(gram).clamp_min(0).sqrt().flip(0) * scale


def _wide(features: Tensor) -> Tensor:
    """Turned so that it has no more rows than columns."""
    if features.ndim != 2:
        raise ValueError(f"Expected an n×d matrix of features, not shape {tuple(features.shape)}.")
    return features if features.shape[0] <= features.shape[1] else features.T


def _as_result(values: Tensor, features: Tensor) -> Tensor:
    return values.to(_result_type(features)).to(features.device)


def _result_type(features: Tensor) -> torch.dtype:
    return torch.promote_types(features.dtype, torch.float32)


def _gram(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The matrix in float64, its Gram matrix, and a factor taken out.

    The factor is NaN if any entry is not finite, and the Gram matrix is then zero, which any solver
    takes. Autocast leaves float64 alone, so nothing after this needs to turn it off.
    """
    wide = (matrix.cpu() if matrix.device.type == "mps" else matrix).double()  # MPS has no float64.
    scale = wide.new_ones(())
    if matrix.dtype == torch.float64 and matrix.numel():  # Only its squares can leave float64's range.
        scale = wide.abs().amax().clamp_min(torch.finfo(torch.float64).tiny)
        wide = wide / scale
    gram = wide @ wide.T
    is_finite = gram.trace().isfinite()
    return wide, torch.where(is_finite, gram, 0), torch.where(is_finite, scale, torch.nan)


class _NuclearNorm(torch.autograd.Function):
    """Of a wide matrix. Either route gives the value together with UVᵀ, which is its gradient."""

    @staticmethod
    def forward(context: Any, wide: Tensor) -> Tensor:
        dtype = _iteration_type(wide)
        value, polar = _by_iteration(wide.to(dtype)) if dtype else _by_eigenvalues(wide)
        context.save_for_backward(polar)
        return _as_result(value, wide)

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> Tensor:
        (polar,) = context.saved_tensors
        return _as_result(polar * upstream.to(polar.device), upstream)


def _by_eigenvalues(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """ZZᵀ = UΣ²Uᵀ gives the value as tr Σ, and the gradient as UΣ⁻¹Uᵀ·Z.

    The small Gram matrix is far quicker to decompose than Z, but squares the condition number.
    Float64 absorbs that up to a condition of 1e5; the rare batch beyond it takes an SVD.
    """
    wide, gram, scale = _gram(matrix)
    squares, vectors = torch.linalg.eigh(gram)
    resolved = squares > squares[-1:] * (8 * torch.finfo(torch.float64).eps)
    values = torch.where(resolved, squares, 0).sqrt()
    if (resolved & (squares < squares[-1:] * 1e-10)).any():
        vectors, values, _ = torch.linalg.svd(wide, full_matrices=False)
        resolved = values > values[0] * 1e-10
    inverses = torch.where(resolved, values.reciprocal(), 0) + 0 * scale  # A NaN scale must show.
    return values.sum() * scale, (vectors * inverses) @ vectors.T @ wide


def _by_iteration(wide: Tensor) -> tuple[Tensor, Tensor]:
    """Finds the gradient UVᵀ by matrix products alone, and the value as its inner product with Z.

    A GPU's solvers make the host wait for all the work queued before them. This is a fixed list of
    kernels: Newton-Schulz steps, scaled as by Chen and Chow (2014), which take every singular value
    above a share of ‖Z‖_F to 1. They never decompose ZZᵀ, so they do not square the condition number.
    """
    limits, largest = torch.finfo(wide.dtype), wide.abs().amax() if wide.numel() else wide.new_ones(())
    # A power of two keeps the squares in range and rounds nothing. Input that is not finite makes it NaN.
    scale = largest.clamp_min(4 * limits.tiny).log2().sub(1).floor().exp2() + 0 * largest
    wide = wide / scale
    polar = wide / wide.square().sum().sqrt().clamp_min(limits.eps)
    gram, spare = wide.new_empty(len(wide), len(wide)), torch.empty_like(polar)
    with _whole_float32():
        for stretch in _stretches(_RESOLVED[wide.dtype], limits.eps):
            # Autocast leaves alone a product that is given its `out`.
            torch.mm(polar, polar.T, out=gram)
            torch.addmm(polar, gram, polar, beta=1.5 * stretch, alpha=-0.5 * stretch**3, out=spare)
            polar, spare = spare, polar
    return (polar * wide).sum() * scale, polar


def _iteration_type(matrix: Tensor) -> torch.dtype | None:
    """What the matrix's GPU should iterate in, or None where a solver is the quicker."""
    if not matrix.is_cuda:
        return None
    is_fast = torch.cuda.get_device_capability(matrix.device) in _FAST_FLOAT64
    return torch.float64 if is_fast else _result_type(matrix)


def _stretches(smallest: float, tolerance: float) -> Iterator[float]:
    """For singular values in [smallest, 1], the factors by which each step best stretches them first."""
    while smallest < 1 - max(tolerance, 1e-12):
        # The very best factor would send the largest value almost to zero, and lose its digits.
        floor = max(smallest, 0.05)
        stretch = math.sqrt(3 / (1 + floor + floor**2))
        yield stretch
        smallest *= stretch * (3 - (stretch * smallest) ** 2) / 2


@contextmanager
def _whole_float32() -> Iterator[None]:
    """Suspend the caller's leave to round float32 products to TF32 or bfloat16."""
    libraries: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
    backends = [library.matmul for library in libraries]
    lowered = [
        (each, each.fp32_precision) for each in backends if each.fp32_precision not in ("ieee", "none")
    ]
    for backend, _ in lowered:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in lowered:
            backend.fp32_precision = "none"  # If it only followed torch's general setting, it must again.
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision
