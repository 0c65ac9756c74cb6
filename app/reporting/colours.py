"""The themes, and the one colour scale that the image, the profiles, the colour bar and the web page read."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kernelscope.schema import formatting
from kernelscope.schema.queries import SIGNED, Metric, Tile
from kernelscope.schema.report import Verdict

NAN_COLOUR, INF_COLOUR, UNWRITTEN_COLOUR = "#ff2bd6", "#19e65a", "#00d5e6"
TIE_COLOUR, _NOT_KEPT = "#8f6fe0", "#8c8c8c"
KEY = ((NAN_COLOUR, "NaN"), (INF_COLOUR, "infinity"), (UNWRITTEN_COLOUR, "never written"), (TIE_COLOUR, "tie"))
# On an error scale, warm colours mean "past the limit" and nothing else.
_PAST_LIMIT = ("#ffd84d", "#f79a26", "#d11f1f", "#960c2c")
_MAGNITUDE = ("#3f7fc4", "#6a4bc4")
_NEGATIVE, _POSITIVE = "#2a7de1", "#b9772b"
_WRONG = _PAST_LIMIT[2]
_DECADES = 6
THROUGHOUT = 0.9  # With this share of its cells past the limit, a map is wrong throughout.
_LOWEST_SHARE = 0.05  # So many mismatches get the first warm colour, so that a few small ones do not use up the scale.
_LEAST_SPAN = 2.0  # The warm colours span at least this factor, or they would magnify rounding.


@dataclass(frozen=True)
class Theme:
    window: str
    base: str
    text: str
    dim: str
    accent: str
    verdicts: dict[Verdict, str]
    calm: tuple[str, ...]  # from no error up to the limit
    curves: tuple[str, ...]


LIGHT = Theme(
    window="#eff1f4",
    base="#ffffff",
    text="#1b1f27",
    dim="#5b6472",
    accent="#2563c9",
    verdicts={"pass": "#17753a", "fail": "#c1221f", "error": "#9a5200", "unsure": "#6b4fbb"},
    calm=("#ecf1f8", "#c6d7ea", "#7fa6d1"),
    curves=("#2563c9", "#c76a00", "#0d8a72", "#8a4fc7"),
)
DARK = Theme(
    window="#23272f",
    base="#171a20",
    text="#e4e7ec",
    dim="#9aa3b1",
    accent="#5b9bf5",
    verdicts={"pass": "#5fd08a", "fail": "#ff7b72", "error": "#f0b04a", "unsure": "#b9a3f5"},
    calm=("#1d232d", "#263d5a", "#41699b"),
    curves=("#6aa7ff", "#ffab4a", "#45d6b5", "#c79bff"),
)


@dataclass(frozen=True)
class ColourScale:
    metric: Metric
    log: bool
    peak: float
    theme: Theme
    past: tuple[float, float] = (1.0, 1e3)  # the multiples of the limit over which the warm colours run, if it is log
    is_exact: bool = False  # The limit is zero, so any error is warm, and `past` is in the metric's own unit.

    def fitted_to(self, *maps: NDArray[Any]) -> Self:
        """Runs the warm colours from the limit to the worst error in these maps.

        Where each map with a mismatch is wrong throughout, they start at the least error, so that structure shows.
        """
        if not (self.limit or self.is_exact):
            return self
        limit = self.limit or 0.0
        past = np.concatenate([each[np.isfinite(each) & (each > limit)] for each in maps]).astype(float) / (limit or 1)
        if not past.size:
            return self
        wrong = [~(each <= limit) for each in maps]
        if limit and not all(is_wrong_throughout(each) for each in wrong if each.any()):
            return replace(self, past=(1.0, 10.0 ** max(1, math.ceil(math.log10(past.max())))))
        high = max(float(past.max()), _LEAST_SPAN if limit else 0.0)
        return replace(self, past=(min(float(np.quantile(past, _LOWEST_SHARE)), high / _LEAST_SPAN), high))

    @property
    def signed(self) -> bool:
        return self.metric in SIGNED

    @property
    def limit(self) -> float | None:
        """Returns the limit, for the metrics that have one. It lies at the middle of the linear and the log scale."""
        return self.peak if self.metric == "ratio" else None

    @property
    def top(self) -> float:
        """Returns the top of the scale. It follows the limit if there is one, so that rounding never looks alarming."""
        if self.limit:
            return self.limit * (self.past[1] if self.log else 2.0)
        if self.is_exact:
            return self.past[1]
        peak = min(self.peak, 1e300) or 1.0
        return float(10.0 ** math.ceil(math.log10(max(peak, 1e-300))) if self.log else peak)

    def magnitude(self, values: Any) -> NDArray[np.float64]:
        """Returns where each value's size lies on the scale, from 0 to 1. NaN and infinity are 1."""
        with np.errstate(all="ignore"):
            sizes = np.abs(np.asarray(values, np.float64))
            places = np.interp(np.log10(sizes), *self._anchors) if self.log else sizes / self.top
            return np.asarray(np.nan_to_num(places, nan=1.0).clip(0, 1))

    @property
    def _anchors(self) -> tuple[list[float], list[float]]:
        """Returns powers of ten, and their places on the log scale."""
        top = math.log10(self.top)
        if self.is_exact:
            return [math.log10(self.past[0]), top], [0.0, 1.0]
        if not self.limit:
            return [top - _DECADES, top], [0.0, 1.0]
        limit = math.log10(self.limit)
        return [limit - _DECADES / 2, limit, limit + math.log10(self.past[0]) + 1e-9, top], [0.0, 0.5, 0.5 + 1e-9, 1.0]

    def colours(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        magnitude, calm = self.magnitude(values), self.theme.calm
        if self.metric == "differs":
            rgb = _ramp((calm[0], _WRONG), (values > 0).astype(float))
        elif self.signed:
            rgb = _ramp((_NEGATIVE, calm[0], _POSITIVE), 0.5 + np.copysign(magnitude, values) / 2)
        elif self.is_exact:
            rgb = np.where((values > 0)[..., None], _ramp(_PAST_LIMIT, magnitude), _ramp(calm, 0 * magnitude))
        elif self.limit:
            past = (values > self.limit)[..., None]
            rgb = np.where(past, _ramp(_PAST_LIMIT, 2 * magnitude - 1), _ramp(calm, 2 * magnitude))
        else:
            rgb = _ramp((*calm, *_MAGNITUDE), magnitude)
        rgb[np.isnan(values)] = _rgb(NAN_COLOUR)
        rgb[np.isinf(values)] = _rgb(INF_COLOUR)
        return rgb

    def picture(self, tile: Tile) -> NDArray[np.uint8]:
        colours = self.colours(tile.values.numpy())
        for marks, colour in ((tile.ties, TIE_COLOUR), (tile.unwritten, UNWRITTEN_COLOUR), (tile.missing, _NOT_KEPT)):
            if marks:
                colours[marks.numpy()] = _rgb(colour)
        return colours

    def bar(self) -> NDArray[np.uint8]:
        """Returns the colours from bottom to top, as a column."""
        if self.metric == "differs":
            return self.colours(np.array([[0.0], [1.0]]))
        places = np.linspace(-1 if self.signed else 0, 1, 256)
        powers, anchors = self._anchors
        sizes = 10 ** np.interp(np.abs(places), anchors, powers) if self.log else self.top * np.abs(places)
        return self.colours(np.copysign(sizes, places)[:, None])

    def ticks(self) -> list[tuple[float, str]]:
        """Returns places on the bar, from 0 to 1, with their labels."""
        if self.metric == "differs":
            return [(0.25, "equal"), (0.75, "differs")]
        if self.is_exact:
            low, high = self.past
            return [(at, formatting.number(low * (high / low) ** at, 2)) for at in (0.0, 0.5, 1.0)]
        powers = range(0, _DECADES, 2 if self.signed else 1)
        sizes = [self.top / 10**power for power in powers] if self.log else [self.top * n / 4 for n in (4, 3, 2, 1)]
        if self.limit and self.log:
            sizes = [self.limit * each for each in (*self._warm_ticks, 1, 0.1, 0.01)]
        marks = [(float(self.magnitude(size)), formatting.number(size)) for size in sizes]
        if self.signed:
            ticks = [(0.5, "0")]
            for at, text in marks:
                ticks += [(0.5 + at / 2, text), (0.5 - at / 2, f"-{text}")]
            return ticks
        if self.limit:
            # Where the warm colours skip the errors just past the limit, the bar says where they begin.
            middle = (
                "the limit"
                if self.past[0] < _LEAST_SPAN or not self.log
                else f"1–{formatting.number(float(f'{self.past[0]:.2g}'))}×"
            )
            marks = [(at, middle if abs(at - 0.5) < 0.01 else f"{text}×") for at, text in marks]
        return [(0.0, f"≤{formatting.number(10 ** self._anchors[0][0])}" if self.log else "0"), *marks]

    @property
    def _warm_ticks(self) -> list[float]:
        low, high = self.past
        if low == 1 and (decades := math.log10(high)).is_integer():
            return [10.0**power for power in range(int(decades), 0, -math.ceil(decades / 4))]
        return [float(f"{low * (high / low) ** at:.2g}") for at in (1, 2 / 3, 1 / 3)]

    def text(self, value: float) -> str:
        if self.metric == "differs":
            return "≠" if value else "="
        if self.metric == "ratio" and math.isfinite(value):
            return formatting.ratio(value)
        whole = value.is_integer() and abs(value) < 1e9  # Token ids must not be rounded.
        return str(int(value)) if whole else formatting.number(value, 4 if self.signed else 3)


def is_wrong_throughout(over: NDArray[np.bool_]) -> bool:
    return bool(over.mean() >= THROUGHOUT)


def key_of(tile: Tile) -> list[tuple[str, str]]:
    """Returns the entries of the key that a tile has need of."""
    values = tile.values.numpy()
    marks = (
        np.isnan(values),
        np.isinf(values),
        *(each.numpy() if each else False for each in (tile.unwritten, tile.ties)),
    )
    return [entry for entry, marked in zip(KEY, marks, strict=True) if np.any(marked)]


def module_colours(scale: ColourScale, errors: NDArray[Any], wrong: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Colours a model's errors. A negative one stands for a step at which there is no call."""
    colours = scale.colours(errors)
    colours[errors < 0], colours[wrong] = _rgb(scale.theme.base), _rgb(_WRONG)
    return colours


def _rgb(colour: str) -> tuple[int, int, int]:
    red, green, blue = bytes.fromhex(colour[1:])
    return red, green, blue


def _ramp(stops: tuple[str, ...], places: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(_table(stops).take((places.clip(0, 1) * 254).round().astype(np.intp), axis=0))


@cache
def _table(stops: tuple[str, ...]) -> NDArray[np.uint8]:
    channels = np.array([_rgb(stop) for stop in stops]).T
    table = np.stack([np.interp(np.linspace(0, 1, 255), np.linspace(0, 1, len(stops)), each) for each in channels], -1)
    return np.asarray(table, np.uint8)
