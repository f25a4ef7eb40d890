"""One phantom patient, drawn slice by slice.

x runs to the image's right and y down, both from −1 to 1 across the trunk. z runs from 0 at the
base of the neck to 1 in the upper abdomen.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from ctprep.params import STANDARD_WINDOW
from ctprep.volume import HuScale

AIR, LUNG, FAT, MUSCLE, BLOOD, MARROW, BONE, OUTSIDE = -1000, -850, -100, 45, 60, 220, 700, -2000
GROUND_GLASS = -400
ANGLES = np.linspace(0, 2 * np.pi, 96, endpoint=False)
SUBPIXEL_BITS = 4


class PhantomSlice(NamedTuple):
    hu: np.ndarray  # int16
    lungs: np.ndarray  # bool
    lesions: np.ndarray  # bool

    @property
    def grey(self) -> np.ndarray:
        """uint8, in the standard window."""
        return HuScale().to_grey(self.hu, STANDARD_WINDOW)


class Phantom:
    """A patient's anatomy, fixed by `seed`. A positive one has ground-glass patches."""

    def __init__(
        self, seed: int | Sequence[int], *, positive: bool, slices: int, size: int = 512
    ) -> None:
        self.positive, self.slices, self.size = positive, slices, size
        rng = np.random.default_rng(seed)
        uniform = rng.uniform
        self._half_size = np.array([uniform(0.36, 0.45), uniform(0.25, 0.33)]) * size
        self._centre = np.array([uniform(0.47, 0.53), uniform(0.44, 0.53)]) * size
        roll = uniform(-0.06, 0.06)
        self._turn = np.array([[np.cos(roll), np.sin(roll)], [-np.sin(roll), np.cos(roll)]])
        self._wall = uniform(0.84, 0.93)  # the muscle's share of the trunk; the rest is fat
        self._apex, self._base = uniform(0.02, 0.12), uniform(0.74, 0.9)
        self._heart = (uniform(0.05, 0.17), uniform(-0.28, -0.16), uniform(0.23, 0.31))
        self._lung_density = LUNG + uniform(-40, 40)
        self._noise = uniform(8, 24)
        self._noise_seed = int(rng.integers(2**32))
        self._rib_phase = uniform(0, 1)
        # Low harmonics of each outline, which drift along z: amplitude, phase, drift.
        self._ripples = uniform([0, 0, -4], [1, 2 * np.pi, 4], (8, 4, 3))
        self._vessels = _grow_vessels(rng)
        self._gas = uniform([-0.3, -0.55, 0.03, 0.03], [0.6, 0.05, 0.12, 0.1], (7, 4))
        self._gas_depths = uniform(self._base, 1.08, 7)
        self._patches = _place_patches(rng) if positive else np.empty((0, 5))

    def volume(self) -> np.ndarray:
        """uint8 (slices, size, size), in the standard window."""
        return np.stack([self.draw(index).grey for index in range(self.slices)])

    def draw(self, index: int) -> PhantomSlice:
        z = (index + 0.5) / self.slices
        depth = (z - self._apex) / (self._base - self._apex)  # 0 to 1 through the lungs
        hu = np.full((self.size, self.size), AIR, np.int16)
        self._draw_couch(hu)
        self._draw_wall(hu, z)
        lungs = self._lung_mask(z, depth)
        lesions = self._draw_lungs(hu, lungs, depth)
        self._draw_organs(hu, z, depth)
        hu = cv2.GaussianBlur(hu, (0, 0), self.size / 600).astype(np.int16, copy=False)
        noise, outside = _noise_and_corners(self.size)
        top, left = np.random.default_rng([self._noise_seed, index]).integers(self.size, size=2)
        hu += (noise[top : top + self.size, left : left + self.size] * self._noise).astype(np.int16)
        hu[outside] = OUTSIDE
        return PhantomSlice(hu, lungs, lesions)

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        placed = (points * self._half_size) @ self._turn + self._centre
        return np.rint(placed * 2**SUBPIXEL_BITS).astype(np.int32)

    def _fill(self, image: np.ndarray, points: np.ndarray, value: float) -> None:
        cv2.fillPoly(image, [self._pixels(points)], (value,), shift=SUBPIXEL_BITS)

    def _disc(self, image: np.ndarray, x: float, y: float, radius: float, value: float) -> None:
        self._fill(
            image, _oval(x, y, radius, radius * self._half_size[0] / self._half_size[1]), value
        )

    def _rippled(self, which: int, z: float, strength: float) -> np.ndarray:
        amplitude, phase, drift = self._ripples[which].T[:, :, None]
        harmonics = np.arange(2, 6)[:, None]
        waves = amplitude / harmonics * np.cos(harmonics * ANGLES + phase + drift * z)
        return 1 + strength * waves.sum(axis=0)

    def _draw_couch(self, hu: np.ndarray) -> None:
        across = np.linspace(-0.42, 0.42, 32)
        top = self._centre[1] + 1.05 * self._half_size[1] + 0.015 * self.size
        for drop, sag in ((0, 0.3), (0.045, 0.55)):
            rows = top + (drop - sag * across**2) * self.size
            line = np.stack([(0.5 + across) * self.size, rows], axis=1).astype(np.int32)
            cv2.polylines(hu, [line], False, (150,), max(1, self.size // 200))

    def _draw_wall(self, hu: np.ndarray, z: float) -> None:
        shoulders = np.exp(-((z / 0.22) ** 2))
        width, height = 1 + 0.08 * shoulders - 0.06 * z**2, 1 - 0.14 * shoulders
        trunk = _oval(0, 1 - height, width, height, squareness=2.6)
        self._fill(hu, trunk * self._rippled(0, z, 0.035)[:, None], FAT)
        self._fill(hu, trunk * self._wall * self._rippled(1, z, 0.03)[:, None], MUSCLE)
        # Ribs slope, so each slice cuts them further round the cage.
        cage = (self._wall - 0.07) * min(1, 0.55 + 1.9 * z)
        if 0.15 < z < 0.65:
            self._fill(hu, _oval(0, 0.03 - cage, 0.08, 0.04), MARROW + 150)  # sternum
        for rib in range(4):
            along = (rib + (z * 7 + self._rib_phase) % 1) / 4
            arc = np.pi / 2 - 0.3 - 2.5 * along - np.linspace(0, 0.2 - 0.1 * along, 4)
            for side in (-1, 1):
                line = self._pixels(_oval(0, 0.02, side * cage, cage, squareness=2.4, angles=arc))
                for value, thickness in ((BONE, self.size // 60), (MARROW, self.size // 170)):
                    if z < 0.97 - 0.2 * along and thickness:
                        cv2.polylines(hu, [line], False, (value,), thickness, shift=SUBPIXEL_BITS)

    def _lung_mask(self, z: float, depth: float) -> np.ndarray:
        mask = np.zeros((self.size, self.size), np.uint8)
        if not 0 < depth < 1:
            return mask.view(bool)
        grown = np.sqrt(1 - (1 - min(1, depth / 0.45)) ** 2)
        cage = (self._wall - 0.13) * min(1, 0.55 + 1.9 * z)
        for which, side in ((2, -1), (3, 1)):
            lung = _oval(0, 0, 0.42 * grown, 0.85 * grown) * self._rippled(which, z, 0.12)[:, None]
            self._fill(mask, lung + np.array([side * (0.26 + 0.24 * grown), 0.08]), 1)
            dome = np.sqrt(max(0, depth - 0.72 - 0.03 * side) / 0.25)  # the diaphragm, rising
            if dome:
                self._fill(mask, _oval(side * 0.3, -0.25, 0.55 * dome, 0.98 * dome), 0)
        x, y, radius = self._heart
        beat = np.sqrt(max(0, 1 - ((depth - 0.68) / 0.4) ** 2))
        self._fill(mask, _oval(x, y, radius * beat, 1.4 * radius * beat), 0)
        self._disc(mask, 0, 0.55, 0.15, 0)
        self._disc(mask, 0.12, 0.3, 0.09, 0)
        chest = np.zeros_like(mask)
        self._fill(chest, _oval(0, 0.02, cage, cage, squareness=2.4), 1)
        return (mask & chest).view(bool)

    def _draw_lungs(self, hu: np.ndarray, lungs: np.ndarray, depth: float) -> np.ndarray:
        """Fill the lungs, and return where the lesions are."""
        if not lungs.any():
            return lungs
        inside = np.full_like(hu, self._lung_density)
        haze = np.zeros(hu.shape, np.uint8)
        for number, (x, y, middle, radius, reach) in enumerate(self._patches):
            extent = radius * np.sqrt(max(0, 1 - ((depth - middle) / reach) ** 2))
            if extent > 0.05:
                outline = _oval(0, 0, extent, 1.4 * extent)
                outline *= self._rippled(4 + number % 4, 3 * depth, 0.45)[:, None]
                self._fill(haze, outline + np.array([x, y]), 255)
        if haze.any():
            blurred = cv2.blur(haze, (self.size // 40, self.size // 40))
            inside += (blurred * np.float32((GROUND_GLASS - LUNG) / 255)).astype(np.int16)
        starts, ends, widths = self._vessels
        # The stretch of each vessel that lies within this slice.
        bounds = depth + np.array([[-0.012], [0.012]])
        shares = np.clip((bounds - starts[:, 2]) / (ends[:, 2] - starts[:, 2]), 0, 1)
        cut = self._pixels((starts + shares[:, :, None] * (ends - starts))[:, :, :2])
        for i in np.flatnonzero(shares[0] != shares[1]):
            thickness = max(1, round(widths[i] * self.size))
            value = BLOOD if widths[i] * self.size > 2.5 else -350
            cv2.line(inside, cut[0, i], cut[1, i], (value,), thickness, shift=SUBPIXEL_BITS)
        np.copyto(hu, inside, where=lungs)
        return lungs & (haze > 0)

    def _draw_organs(self, hu: np.ndarray, z: float, depth: float) -> None:
        self._fill(hu, _oval(0, 0.76, 0.025, 0.1), BONE)  # spinous process
        for y, radius, value in ((0.52, 0.105, BONE), (0.52, 0.088, MARROW), (0.69, 0.04, MUSCLE)):
            self._disc(hu, 0, y, radius, value)
        if depth > 0.25:
            self._disc(hu, 0.11, 0.29, 0.07, BLOOD + 60)  # aorta
        if depth < 0.42:
            parted = max(0, depth - 0.32)  # the trachea, then the bronchi
            for side in (-1, 1):
                self._disc(hu, side * parted, 0, 0.045 - parted / 6, AIR)
        for (x, y, width, height), middle in zip(self._gas, self._gas_depths, strict=True):
            extent = np.sqrt(max(0, 1 - ((z - middle) / 0.07) ** 2))
            if extent and depth > 1:
                self._fill(hu, _oval(x, y, width * extent, height * extent), AIR + 20)


def _oval(
    x: float,
    y: float,
    width: float,
    height: float,
    *,
    squareness: float = 2,
    angles: np.ndarray = ANGLES,
) -> np.ndarray:
    unit = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    unit /= np.linalg.norm(unit, squareness, axis=1, keepdims=True)
    return unit * (width, height) + (x, y)


def _grow_vessels(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Trees that branch from each hilum: starts and ends as (x, y, depth), and widths."""
    tips = np.repeat([[-0.2, 0.05, 0.45], [0.2, 0.05, 0.45]], 6, axis=0)
    headings = rng.normal(size=tips.shape) + tips * [7, 0, 0]
    starts, ends, widths = [], [], []
    for generation in range(6):
        headings /= np.linalg.norm(headings, axis=1, keepdims=True)
        reached = tips + headings * [0.2, 0.3, 0.17] * 0.8**generation
        starts.append(tips)
        ends.append(reached)
        widths.append(np.full(len(tips), 0.014 * 0.7**generation))
        tips = np.repeat(reached, 2, axis=0)
        headings = np.repeat(headings, 2, axis=0) + rng.normal(0, 0.55, tips.shape)
    return np.concatenate(starts), np.concatenate(ends), np.concatenate(widths)


def _place_patches(rng: np.random.Generator) -> np.ndarray:
    """x, y, depth, radius and reach in depth. They lie at the edge and back, as in COVID-19."""
    count = int(rng.integers(6, 9))
    patches = rng.uniform([0.4, -0.1, 0, 0.14, 0.2], [0.6, 0.45, 0, 0.2, 0.3], (count, 5))
    patches[:, 0] *= np.resize(rng.permutation([-1, 1]), count)
    patches[:, 2] = np.linspace(0.2, 0.72, count) + rng.uniform(-0.04, 0.04, count)
    return patches


@cache
def _noise_and_corners(size: int) -> tuple[np.ndarray, np.ndarray]:
    """A field of noise to cut each slice's from, and what lies outside the field of view."""
    white = np.random.default_rng(size).standard_normal((2 * size, 2 * size), np.float32)
    noise = cv2.GaussianBlur(white, (0, 0), 0.7)
    rows, columns = np.indices((size, size)) - (size - 1) / 2
    return noise / noise.std(), np.hypot(rows, columns) > size / 2
