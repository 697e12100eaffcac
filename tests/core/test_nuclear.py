import math
from types import SimpleNamespace

import pytest
import torch
from samples import assemble, needs_cuda
from torch.utils._python_dispatch import TorchDispatchMode

from nudg import NuclearNormPenalty, effective_rank, nuclear_norm, stable_rank
from nudg.nuclear import _iteration_type

WORKED = [[3.0, 0.0], [4.0, 5.0]]
IN_FLOAT64 = ["cpu eigenvalues", "cpu float64", pytest.param("cuda float64", marks=needs_cuda)]
IN_FLOAT32 = ["cpu float32", pytest.param("cuda float32", marks=needs_cuda)]
in_float64, in_float32 = (
    pytest.mark.parametrize("value_and_gradient", routes, indirect=True)
    for routes in (IN_FLOAT64, IN_FLOAT32)
)


@pytest.fixture(params=IN_FLOAT64 + IN_FLOAT32)
def value_and_gradient(request, monkeypatch):
    """By the CPU's route, and by the two routes of GPUs, which a CPU can take too."""
    device, route = request.param.split()

    def iteration_type(matrix):
        return torch.promote_types(matrix.dtype, getattr(torch, route))

    def compute(matrix):
        matrix = matrix.to(device, copy=True).requires_grad_()
        with monkeypatch.context() as patch:
            if route != "eigenvalues":
                patch.setattr("nudg.nuclear._iteration_type", iteration_type)
            value = nuclear_norm(matrix)
        return value.detach().cpu(), torch.autograd.grad(value, matrix)[0].cpu()

    compute.tolerance = 1e-4 if route == "float32" else 1e-5
    return compute


def random_matrix(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def assert_matches_svd(value_and_gradient, matrix):
    left, values, right = torch.linalg.svd(matrix.cpu().double(), full_matrices=False)
    value, gradient = value_and_gradient(matrix)
    assert value.item() == pytest.approx(values.sum().item(), rel=value_and_gradient.tolerance / 10, abs=0)
    torch.testing.assert_close(gradient.double(), left @ right, rtol=0, atol=value_and_gradient.tolerance)


def test_worked_example(value_and_gradient):
    value, gradient = value_and_gradient(torch.tensor(WORKED))
    assert value.item() == pytest.approx(8.944272)
    torch.testing.assert_close(gradient, torch.tensor([[0.894427, -0.447214], [0.447214, 0.894427]]))


@pytest.mark.parametrize("shape", [(96, 2048), (160, 512), (200, 64), (32, 32), (1, 7), (7, 1)])
def test_agrees_with_a_float64_svd(value_and_gradient, shape):
    assert_matches_svd(value_and_gradient, random_matrix(*shape).relu().add(0.1))


def steep_matrix(condition):
    left, _, right = torch.linalg.svd(random_matrix(48, 256), full_matrices=False)
    return left * torch.logspace(0, -math.log10(condition), 48) @ right


@in_float64
@pytest.mark.parametrize("condition", [1e2, 1e4, 1e6, 1e7])
def test_agrees_on_the_steep_spectra_that_the_penalty_creates(value_and_gradient, condition):
    assert_matches_svd(value_and_gradient, steep_matrix(condition))


@in_float32
@pytest.mark.parametrize("condition", [1e2, 1e4, 1e6, 1e7])
def test_float32_agrees_along_the_directions_that_it_resolves(value_and_gradient, condition):
    matrix = steep_matrix(condition)
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    value, gradient = value_and_gradient(matrix)
    resolved = values > 1e-5 * values.norm()
    assert value.item() == pytest.approx(values.sum().item(), rel=1e-5)
    assert (left.T @ gradient.double() - right)[resolved].norm() < 1e-3 * right[resolved].norm()
    assert torch.linalg.matrix_norm(gradient, 2) < 1.001


@in_float32
def test_float32_leaves_little_in_null_directions(value_and_gradient):
    matrix = random_matrix(96, 5) @ random_matrix(5, 2048)
    left, _, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    expected = left[:, :5] @ right[:5]
    assert (value_and_gradient(matrix)[1] - expected).norm() < 0.1 * expected.norm()


@in_float32
@pytest.mark.parametrize("is_general", [True, False])
def test_float32_is_whole_whatever_the_caller_allows(value_and_gradient, is_general):
    backends, products = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul), set()

    def precisions():
        return tuple(backend.fp32_precision for backend in backends)

    def allow(precision):
        for backend in [torch.backends] if is_general else backends:
            backend.fp32_precision = precision

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if "mm" in function.name():
                products.add((result.dtype, *precisions()))
            return result

    matrix, before = steep_matrix(1e3), precisions()
    expected = value_and_gradient(matrix)
    allow("tf32")
    try:
        with torch.autocast("cuda" if torch.cuda.is_available() else "cpu", torch.float16), Watching():
            found = value_and_gradient(matrix)
        assert precisions() == ("tf32", "tf32")
    finally:
        allow("none")
    assert precisions() == before
    assert products == {(torch.float32, "ieee", "ieee")}
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("capability", "dtype", "expected"),
    [
        pytest.param((7, 5), torch.float32, torch.float32, id="T4"),
        pytest.param((8, 9), torch.bfloat16, torch.float32, id="RTX 4090"),
        pytest.param((12, 0), torch.float64, torch.float64, id="RTX 5090, asked for float64"),
        pytest.param((8, 0), torch.float32, torch.float64, id="A100"),
        pytest.param((9, 0), torch.bfloat16, torch.float64, id="H100"),
    ],
)
def test_the_card_chooses_the_route(monkeypatch, capability, dtype, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", {"cuda:1": capability}.get)
    assert _iteration_type(SimpleNamespace(is_cuda=True, device="cuda:1", dtype=dtype)) == expected


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1e30, torch.float32), (1e-30, torch.float32), (1e250, torch.float64), (1e-250, torch.float64)],
)
def test_very_large_and_very_small_input(value_and_gradient, scale, dtype):
    assert_matches_svd(value_and_gradient, random_matrix(8, 20).to(dtype) * scale)


@pytest.mark.parametrize("weight", [0.01, 1.0])
def test_agrees_on_features_trained_under_the_penalty(value_and_gradient, weight):
    trainer = assemble("digits", "erm-nu", nu=weight, batch_size=12, augment="none")
    for step in range(150):
        trainer.method.step(trainer.batch(step))
    assert_matches_svd(
        value_and_gradient, trainer.network.features(trainer.batch(150).inputs).detach().unique(dim=0)
    )


def test_repeated_singular_values(value_and_gradient):
    assert_matches_svd(value_and_gradient, 3 * torch.eye(5))


@pytest.mark.parametrize("shape", [(4, 6), (0, 6)])
def test_zero_has_no_gradient(value_and_gradient, shape):
    value, gradient = value_and_gradient(torch.zeros(shape))
    assert value == 0
    assert torch.equal(gradient, torch.zeros(shape))


def test_rank_one_gets_the_smallest_subgradient(value_and_gradient):
    matrix = random_matrix(1, 300).expand(40, -1)
    value, gradient = value_and_gradient(matrix)
    assert value.item() == pytest.approx(matrix.norm().item(), rel=1e-5)
    torch.testing.assert_close(gradient, matrix / matrix.norm(), rtol=0, atol=value_and_gradient.tolerance)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_input_that_is_not_finite_gives_nan(value_and_gradient, bad, dtype):
    matrix = random_matrix(5, 9).to(dtype)
    matrix[2, 3] = bad
    value, gradient = value_and_gradient(matrix)
    assert value.isnan()
    assert gradient.isnan().all()
    assert stable_rank(matrix).isnan()
    assert effective_rank(matrix).isnan()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_under_autocast(value_and_gradient, dtype):
    matrix = (3000 * random_matrix(16, 64)).to(dtype)  # The norm is past float16's largest number.
    with torch.autocast("cpu", torch.bfloat16):
        value, gradient = value_and_gradient(matrix)
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    assert value.dtype == torch.float32
    assert value.item() == pytest.approx(values.sum().item())
    torch.testing.assert_close(gradient, (left @ right).to(dtype))


def test_gradient_by_finite_differences():
    assert torch.autograd.gradcheck(
        lambda matrix: 3 * nuclear_norm(matrix), random_matrix(6, 4).double().requires_grad_()
    )


def test_only_matrices_are_taken():
    with pytest.raises(ValueError, match=r"\(2, 3, 4\)"):
        nuclear_norm(torch.ones(2, 3, 4))


def test_penalty_is_divided_by_the_batch_and_delayed():
    penalty, features = NuclearNormPenalty(weight=0.01, delay=100), torch.tensor(WORKED)
    assert [penalty(features, step).item() for step in (0, 100, 101)] == pytest.approx(
        [0, 0, 0.044721], abs=1e-6
    )
    assert NuclearNormPenalty(weight=0)(features, 101) == 0


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_ranks_do_not_depend_on_scale(scale):
    matrix = scale * torch.tensor(WORKED)  # Its singular values are 3√5 and √5.
    assert stable_rank(matrix).item() == pytest.approx(10 / 9)
    assert effective_rank(matrix).item() == pytest.approx(0.75**-0.75 * 0.25**-0.25)


def test_ranks_of_zero():
    assert stable_rank(torch.zeros(3, 3)) == effective_rank(torch.zeros(3, 3)) == 0
