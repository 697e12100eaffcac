import math

import pytest
import torch
from samples import assemble, needs_cuda

from nudg import NuclearNormPenalty, effective_rank, nuclear_norm, stable_rank
from nudg.nuclear import _ByIteration

WORKED = [[3.0, 0.0], [4.0, 5.0]]


@pytest.fixture(params=["eigenvalues", "iteration", pytest.param("cuda", marks=needs_cuda)])
def value_and_gradient(request):
    """By the CPU's route, by the GPU's route on the CPU, and on a GPU."""
    norm = _ByIteration.apply if request.param == "iteration" else nuclear_norm

    def compute(matrix):
        matrix = matrix.to("cuda" if request.param == "cuda" else "cpu", copy=True).requires_grad_()
        value = norm(matrix)
        return value.detach().cpu(), torch.autograd.grad(value, matrix)[0].cpu()

    return compute


def random_matrix(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def assert_matches_svd(value_and_gradient, matrix):
    left, values, right = torch.linalg.svd(matrix.cpu().double(), full_matrices=False)
    value, gradient = value_and_gradient(matrix)
    assert value.item() == pytest.approx(values.sum().item(), rel=1e-6, abs=0)
    torch.testing.assert_close(gradient.double(), left @ right, rtol=0, atol=1e-5)


def test_worked_example(value_and_gradient):
    value, gradient = value_and_gradient(torch.tensor(WORKED))
    assert value.item() == pytest.approx(8.944272)
    torch.testing.assert_close(gradient, torch.tensor([[0.894427, -0.447214], [0.447214, 0.894427]]))


@pytest.mark.parametrize("shape", [(96, 2048), (160, 512), (200, 64), (32, 32), (1, 7), (7, 1)])
def test_agrees_with_a_float64_svd(value_and_gradient, shape):
    assert_matches_svd(value_and_gradient, random_matrix(*shape).relu().add(0.1))


@pytest.mark.parametrize("condition", [1e2, 1e4, 1e6, 1e7])
def test_agrees_on_the_steep_spectra_that_the_penalty_creates(value_and_gradient, condition):
    left, _, right = torch.linalg.svd(random_matrix(48, 256), full_matrices=False)
    assert_matches_svd(value_and_gradient, left * torch.logspace(0, -math.log10(condition), 48) @ right)


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1e30, torch.float32), (1e-30, torch.float32), (1e250, torch.float64), (1e-250, torch.float64)],
)
def test_very_large_and_very_small_input(value_and_gradient, scale, dtype):
    assert_matches_svd(value_and_gradient, random_matrix(8, 20).to(dtype) * scale)


@pytest.mark.parametrize("weight", [0.01, 1.0])
def test_agrees_on_features_trained_under_the_penalty(value_and_gradient, weight):
    parts = assemble("digits", "erm-nu", nu=weight, batch_size=12, augment="none")
    for step in range(150):
        parts.method.step(parts.batch(step))
    assert_matches_svd(
        value_and_gradient, parts.network.features(parts.batch(150).inputs).detach().unique(dim=0)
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
    torch.testing.assert_close(gradient, matrix / matrix.norm())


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
