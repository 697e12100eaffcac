"""How far two thumbnails are from being one picture: mirrored, turned, brightened, cropped or shifted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nudg.data.checks.isolation import Floats
from nudg.data.images.decoding import Pixels

_FREQUENCIES = 7
_MOST_GAIN, _LEAST_CORRELATION = 1.6, 0.5
# In pixels of the thumbnail, as a root mean square.
_MOST_MOVEMENT = 2.0
# Any two discs on a plain ground are a movement apart, so these may move only as resampling does.
_PLAIN_MOVEMENT = 0.08
# Rounding to 8 bits leaves about this difference, in each value, between thumbnails of one picture.
_ROUNDING = 0.15
# A small part of a picture is so many of the thumbnail's pixels.
_SMALL_PART = 9


def signatures(thumbnails: Pixels) -> Floats:
    """Sizes of the coarse cosine waves in each, which no mirror, quarter turn or brightness changes."""
    side = thumbnails.shape[1]
    waves = np.cos(np.outer(np.arange(_FREQUENCIES), np.arange(0.5, side)) * np.pi / side, dtype=np.float32)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    mixes = np.array([[1, 1, 1], [1, 0, -1], [-0.5, 1, -0.5]], np.float32)
    planes = (mixes @ _planes(thumbnails).reshape(len(thumbnails), 3, -1)).reshape(-1, side, side)
    spectra = (planes.reshape(len(planes), -1) @ np.kron(waves, waves).T).reshape(-1, 3, *[_FREQUENCIES] * 2)
    rows, columns = (places[1:] for places in np.triu_indices(_FREQUENCIES))
    keeps_sign = (rows % 2 == 0) & (columns % 2 == 0)
    one, other = (
        np.where(keeps_sign, half, abs(half))
        for half in (spectra[..., rows, columns], spectra[..., columns, rows])
    )
    sizes = np.stack([one + other, abs(one - other)], -1) * np.hypot(rows, columns)[:, None] ** 0.5
    parts = [sizes[:, 0], sizes[:, 1:, rows + columns <= 4]]
    values = np.concatenate([part.reshape(len(sizes), -1) for part in parts], 1, dtype=np.float32)
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1)


def mismatch(left: Pixels, right: Pixels) -> tuple[Floats, NDArray[np.bool_]]:
    """What no alteration explains, as a share of each pair's detail; and whether it is in a small part."""
    one, other = _planes(left), _planes(right)
    means = one.mean((2, 3), keepdims=True), other.mean((2, 3), keepdims=True)
    one, other = one - means[0], _turned_like(one - means[0], other - means[1])
    shares, is_local = np.ones(len(one)), np.zeros(len(one), bool)
    # Most pairs are too unlike to be worth aligning, however they are turned.
    like = np.einsum("ijkl,ijkl->i", one, other) >= _LEAST_CORRELATION * np.sqrt(
        _energy(one) * _energy(other)
    )
    if like.any():
        shares[like], is_local[like] = _unexplained(one[like], other[like], [mean[like] for mean in means])
    return shares, is_local


def _unexplained(one: Floats, other: Floats, means: list[Floats]) -> tuple[Floats, NDArray[np.bool_]]:
    """`mismatch`, for planes that are turned alike and have had these means taken off."""
    reach = np.where(_is_plain(one) | _is_plain(other), _PLAIN_MOVEMENT, _MOST_MOVEMENT)
    one, other = _blurred(one), _blurred(other)
    gains = np.sqrt((_energy(one) + 1) / (_energy(other) + 1))
    levelled = other * gains.clip(1 / _MOST_GAIN, _MOST_GAIN)[:, None, None, None]

    gradients = np.stack(np.gradient((one + levelled) / 2, axis=(2, 3)), 1)
    rest = _aligned(one - levelled, gradients, reach)
    # An even slope is lighting, which any two images may share.
    detail, floor = _energy(gradients - gradients.mean((3, 4), keepdims=True)), _ROUNDING**2 * one[0].size
    shares = np.sqrt((_energy(rest) + floor) / (detail + floor)).clip(max=1)
    shares[_differ_in_hue(means[0], means[1], gains)] = 1
    return shares, _is_local(rest, floor) & _is_local(one - other, floor)


def _aligned(differences: Floats, gradients: Floats, reach: Floats) -> Floats:
    """What a step of Lucas and Kanade's method leaves: a small movement adds a multiple of the gradients."""
    count, side = len(gradients), gradients.shape[-1]
    places = np.stack([np.ones((side, side)), *(np.indices((side, side)) - (side - 1) / 2)])
    places = (places / np.sqrt((places**2).mean((1, 2), keepdims=True))).astype(np.float32)
    basis = gradients[:, :, None] * places[:, None]  # The six directions of an affine movement.
    basis = (basis - basis.mean((4, 5), keepdims=True)).reshape(count, 6, -1)
    differences = differences.reshape(count, -1, 1)
    products = (basis @ basis.transpose(0, 2, 1)).astype(np.float64)
    products += np.eye(6) * (1 + 1e-4 * np.trace(products, axis1=1, axis2=2))[:, None, None]
    movements = np.linalg.solve(products, basis @ differences)
    movements /= np.maximum(np.linalg.norm(movements, axis=(1, 2)) / reach, 1)[:, None, None]
    return differences - basis.transpose(0, 2, 1) @ movements.astype(np.float32)


def _is_local(differences: Floats, floor: float) -> NDArray[np.bool_]:
    errors = np.sort((differences.reshape(len(differences), 3, -1) ** 2).sum(1), axis=1)
    return errors[:, -_SMALL_PART:].sum(1) > 0.5 * (errors.sum(1) + floor)


def _planes(thumbnails: Pixels) -> Floats:
    return np.moveaxis(thumbnails, -1, 1).astype(np.float32, order="C")


def _energy(values: NDArray[Any]) -> Floats:
    rows = values.reshape(len(values), -1)
    return np.einsum("ij,ij->i", rows, rows)


def _turned_like(one: Floats, other: Floats) -> Floats:
    """The other, in whichever of its eight orientations is most like the one."""
    grid = np.arange(one[0, 0].size).reshape(one.shape[2:])
    orders = np.stack([np.rot90(side, turns).ravel() for side in (grid, grid.T) for turns in range(4)])
    flat = other.reshape(len(other), 3, -1)
    likeness = [np.einsum("ijk,ijk->i", one.reshape(flat.shape), flat.take(order, 2)) for order in orders]
    return np.take_along_axis(flat, orders[np.argmax(likeness, 0)][:, None], 2).reshape(other.shape)


def _blurred(planes: Floats) -> Floats:
    """Smooth enough for gradients to describe a shift, and without the border, which a crop replaces."""
    planes = planes[:, :, :-2] + 2 * planes[:, :, 1:-1] + planes[:, :, 2:]
    planes = (planes[..., :-2] + 2 * planes[..., 1:-1] + planes[..., 2:]) / 16
    return planes - planes.mean((2, 3), keepdims=True)


def _is_plain(planes: Floats) -> NDArray[np.bool_]:
    """Whether much of each is an even ground."""
    steps = abs(planes[..., 1:, 1:] - planes[..., :-1, :-1]) + abs(
        planes[..., 1:, :-1] - planes[..., :-1, 1:]
    )
    steps = steps.sum(1).reshape(len(planes), -1)
    return (steps < 0.05 * steps.max(1, keepdims=True)).mean(1) > 0.3


def _differ_in_hue(one: Floats, other: Floats, gains: Floats) -> NDArray[np.bool_]:
    """Brightness scales the mean colour, or adds the same to each channel."""
    return np.ptp(one[..., 0, 0] - gains[:, None] * other[..., 0, 0], axis=1) > 24
