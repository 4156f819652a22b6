"""The diagram of a diffusion process."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ..distributions.wiener.cdf import wiener_choice_probability, wiener_survival
from ..distributions.wiener.density import wiener_log_density
from ..utils.types import FloatArray
from .style import FOREGROUND_COLOR, apply_style, create_subplots, escape_and_wrap, get_group_color

DENSITY_POINT_COUNT = 200
PATH_COUNT = 3
PATH_STEP_COUNT = 1000
# The time axis ends where at most this proportion of decisions is unfinished.
MAX_SURVIVAL = 0.02
# The peak of the highest density is this proportion of the distance between the boundaries.
DENSITY_HEIGHT = 0.6


def find_time_limit(v: float, a: float, z: float) -> float:
    """Return a decision time that at most `MAX_SURVIVAL` of the decisions exceed."""
    decision_time = 0.01 * a * a / (1 + abs(v) * a)
    while wiener_survival(decision_time, v, a, z, 0.0, 0.0, 0.0, 0.0) > MAX_SURVIVAL:
        decision_time *= 1.2
    return decision_time


def simulate_path(
    v: float, a: float, z: float, time_step: float, generator: np.random.Generator
) -> FloatArray:
    """Return the evidence after each `time_step`, until a boundary or `PATH_STEP_COUNT` steps."""
    increments = generator.normal(v * time_step, np.sqrt(time_step), PATH_STEP_COUNT)
    path = a * z + np.concatenate([[0], increments.cumsum()])
    crossings = np.flatnonzero((path <= 0) | (path >= a))
    return path[: crossings[0] + 1 if len(crossings) else None].clip(0, a)


@apply_style
def plot_diffusion(
    v: float | Sequence[float],
    a: float,
    z: float = 0.5,
    t: float = 0.0,
    *,
    labels: tuple[str, str] = ("lower", "upper"),
    seed: int = 0,
) -> Figure:
    """Plot simulated paths of a diffusion model, and the exact RT density at each boundary.

    Parameters
    ----------
    v : float or sequence of float
        The drift rates to compare, each in its own colour.
    a : float
        Distance between the boundaries, above 0.
    z : float, default 0.5
        Starting point, between 0 (the lower boundary) and 1 (the upper boundary).
    t : float, default 0
        Non-decision time in seconds.
    labels : (str, str), default ("lower", "upper")
        Names of the lower and the upper boundary.
    seed : int, default 0
        Seed of the paths.

    Returns
    -------
    matplotlib.figure.Figure
        One panel, whose legend gives each drift rate's probability of the upper response.

    Raises
    ------
    ValueError
        If `v` is empty, or a parameter is outside its range.

    Examples
    --------
    >>> figure = bm.plot_diffusion([0.2, 1.2], a=2.4, t=0.8, labels=("sooner", "later"))
    """
    drifts = np.atleast_1d(np.asarray(v, dtype=float)).tolist()
    a, z, t = map(float, (a, z, t))
    if not (drifts and np.isfinite([*drifts, a, t]).all() and a > 0 and 0 < z < 1 and t >= 0):
        raise ValueError(
            "plot_diffusion requires at least one v, a > 0, 0 < z < 1 and t >= 0, all finite; "
            f"got v={v}, a={a}, z={z}, t={t}."
        )
    duration = max(find_time_limit(drift, a, z) for drift in drifts)
    rts = t + duration * np.linspace(0, 1, DENSITY_POINT_COUNT + 1)[1:] ** 2
    densities = np.exp(
        [
            [[wiener_log_density(rt, upper, drift, a, z, t) for rt in rts] for upper in (0, 1)]
            for drift in drifts
        ]
    )
    heights = DENSITY_HEIGHT * a * densities / densities.max()
    legend = {}
    for index, drift in enumerate(drifts):
        probability = wiener_choice_probability(drift, a, z, 0.0, 0.0)
        legend[f"v = {drift:g}: {probability:.0%} {labels[1]}"] = {"color": get_group_color(index)}
    caption = (
        f"A diffusion model with a = {a:g}, z = {z:g} and t = {t:g} s. Thin lines are simulated "
        "trials, and shaded curves are the densities of each response's RT."
    )
    figure, (axes,) = create_subplots(1, 1, (5.5, 3.0), caption, [], legend=legend)
    generator = np.random.default_rng(seed)
    time_step = duration / PATH_STEP_COUNT
    for index, drift in enumerate(drifts):
        color = get_group_color(index)
        axes.fill_between(rts, 0, -heights[index, 0], color=color, alpha=0.35)
        axes.fill_between(rts, a, a + heights[index, 1], color=color, alpha=0.35)
        for _ in range(PATH_COUNT):
            path = simulate_path(drift, a, z, time_step, generator)
            axes.plot(t + time_step * np.arange(len(path)), path, color=color, linewidth=0.6)
    axes.hlines([0, a], 0, t + duration, color=FOREGROUND_COLOR, linewidth=1)
    axes.hlines(a * z, 0, t, color=FOREGROUND_COLOR, linestyle=":")
    axes.set_yticks([0, a * z, a], map(escape_and_wrap, [labels[0], "start", labels[1]]))
    axes.set(xlabel="time (s)", ylabel="evidence", xlim=(0, t + duration))
    return figure
