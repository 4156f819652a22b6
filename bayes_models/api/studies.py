"""Simulation-based calibration and power analysis."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import product
from os import PathLike
from typing import Literal

import numpy as np
import pandas as pd

from ..data.dataset import Data
from ..errors import DataError
from ..models.base import Model
from ..models.parameters import Prior
from ..plots.studies import plot_power, plot_ranks
from ..simulation.design import Design, resolve_group
from ..studies.calibration import run_calibration
from ..studies.power import ContrastEffect, CorrelationEffect, build_power_table, resize_design
from ..studies.runner import StudyOptions
from ..studies.scenario import TaskSpecs, build_scenario_from_priors
from ..table import Table
from .arguments import describe_argument
from .scenarios import normalize_sources


def calibrate(
    model: Model,
    design: Design | Data,
    *,
    group: str | Sequence[str] | None = None,
    effects: Mapping[str, str] | str | None = None,
    correlated: bool | Sequence[str] = False,
    priors: Mapping[str, Prior | Mapping[str, float]] | None = None,
    replicates: int = 100,
    level: float = 0.05,
    seed: int = 0,
    folder: str | PathLike[str] | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: bool = True,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    target_accept: float | None = None,
) -> Table:
    """Test a model, its simulator and the sampler by simulation-based calibration.

    Each replicate draws parameters from the priors, simulates data and fits them. If all three
    are correct, the ranks of the true values among the posterior draws are uniform.

    Parameters
    ----------
    model : Model
        Cognitive model to test.
    design : Design or Data
        The subjects and trials, as in `simulate`.
    group : str or sequence of str, optional
        Group columns of the design's subjects, as in `simulate`.
    effects : str or mapping of str to str, optional
        A formula by parameter, such as ``{"omega": "age_group + memory"}``, or one formula for
        all parameters. A column that varies within subjects gives each subject a slope.
    correlated : bool or sequence of str, default False
        The parameters that may correlate across subjects, or True for all.
    priors : mapping of str to Prior, optional
        Changes to the default priors, such as ``{"omega": bm.Prior(mean=0, sd=1)}``.
    replicates : int, default 100
        Number of simulated data sets.
    level : float, default 0.05
        Family-wise significance level: the probability that a correct model fails.
    seed : int, default 0
        The same seed gives the same result on any executor.
    folder : path, optional
        Output directory for finished replicates, from which the same call resumes. By default a
        directory under ``./studies`` that is named after the settings.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the replicates, in place of `workers`.
    workers : int, optional
        Number of local worker processes; one for each core by default.
    progress : bool, default True
        Whether to show a progress bar.
    draws : int, optional
        Draws per chain in each fit. The default is that of `fit`.
    tune : int, optional
        Warm-up draws per chain in each fit; 300 by default.
    chains : int, default 4
        Number of chains in each fit.
    target_accept : float, optional
        Target acceptance rate in each fit. The default is that of `fit`.

    Returns
    -------
    Table
        One row for each tested quantity, with its ``p_value`` and whether its ranks are
        ``uniform``. It has ``.passed``, ``.replicates``, ``.estimates`` and ``.plot()``.

    Raises
    ------
    ModelError
        If `model` does not apply to the task, or every replicate fails.
    ValueError
        If an option is out of range, or `folder` holds a study with other settings.

    Examples
    --------
    >>> short = dict(replicates=2, draws=40, tune=40, chains=1, target_accept=0.8, workers=1)
    >>> design = bm.Design("two_step", 6, trials=40)
    >>> table = bm.calibrate(bm.models.TwoStepHybrid(), design, **short)
    >>> has_passed = table.passed
    """
    options = StudyOptions(
        replicates, seed, folder, executor, workers, progress, draws, tune, chains, target_accept
    )
    scenario = build_scenario_from_priors(
        model, design, group, effects=effects, correlated=correlated, priors=priors
    )
    table = run_calibration(scenario, level, options)
    return table.set_plotter(partial(plot_ranks, table.copy(), table.estimates))


def to_size_list(sizes: object) -> list:
    """Return `sizes` as a list, which has one item unless `sizes` is a sequence or an array."""
    return list(sizes) if isinstance(sizes, list | tuple | range | np.ndarray) else [sizes]


def power(
    model: Model | Mapping[str, Model],
    design: Design | Mapping[str, Design],
    population: Mapping[str, object],
    *,
    contrast: str | None = None,
    correlation: tuple[str, str, float] | None = None,
    people: Sequence[int | Mapping[str, int] | pd.DataFrame] | int | None = None,
    trials: Sequence[int] | int | None = None,
    scale: Literal["median", "mean", "link", "standardised"] = "median",
    between: str | Sequence[str] | None = None,
    group: str | Sequence[str] | None = None,
    priors: Mapping[str, Prior | Mapping[str, float]] | None = None,
    replicates: int = 100,
    interval: float = 0.95,
    seed: int = 0,
    folder: str | PathLike[str] | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: bool = True,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    target_accept: float | None = None,
) -> Table:
    """Estimate the power and precision of a design for a group difference or a correlation.

    Each replicate is analysed by the hierarchical fit, and by independent fits of each subject
    followed by a classical test.

    Parameters
    ----------
    model : Model or mapping of str to Model
        The model, or the models of a joint fit by task name.
    design : Design or mapping of str to Design
        The subjects and trials; a mapping by task name for a joint fit.
    population : mapping
        The true population, as in `simulate`; a mapping by task name for a joint fit.
    contrast : str, optional
        The parameter whose groups are compared. Specify either this or `correlation`.
    correlation : (str, str, float), optional
        Two free parameters and their true correlation on the link scale. The second name may
        be "score", for an external measure such as memory.
    people : int or sequence, optional
        Subject counts per group, or a list of values for `Design`'s ``people``. By default
        the subjects of `design`.
    trials : int or sequence of int, optional
        Trial counts, each of which is combined with each item of `people`. By default the
        count of `design`.
    scale : {"median", "mean", "link", "standardised"}, default "median"
        Scale of the contrast, as in `Fit.contrast`.
    between : str or sequence of str, optional
        Group columns to compare, as in `Fit.contrast`.
    group : str or sequence of str, optional
        Group columns of the design's subjects, as in `simulate`.
    priors : mapping of str to Prior, optional
        Changes to the default priors, such as ``{"omega": bm.Prior(mean=0, sd=1)}``.
    replicates : int, default 100
        Number of simulated data sets for each combination of `people` and `trials`.
    interval : float, default 0.95
        Probability mass of the interval that must exclude 0 for an effect to be detected.
    seed : int, default 0
        The same seed gives the same result on any executor.
    folder : path, optional
        Output directory for finished replicates, from which the same call resumes. By default a
        directory under ``./studies`` that is named after the settings.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the replicates, in place of `workers`.
    workers : int, optional
        Number of local worker processes; one for each core by default.
    progress : bool, default True
        Whether to show a progress bar.
    draws : int, optional
        Draws per chain in each fit. The default is that of `fit`.
    tune : int, optional
        Warm-up draws per chain in each fit; 300 by default.
    chains : int, default 4
        Number of chains in each fit.
    target_accept : float, optional
        Target acceptance rate in each fit. The default is that of `fit`.

    Returns
    -------
    Table
        The ``power`` and the interval's ``width`` for each effect, size and method, with their
        Monte Carlo errors. It has ``.replicates``, ``.estimates`` and ``.plot()``.

    Raises
    ------
    DataError
        If `design` is not a `Design`, or a subject count is less than 2.
    ModelError
        If a parameter is unknown, or every replicate fails.
    ValueError
        If not exactly one of `contrast` and `correlation` is specified, an option is out of
        range, or `folder` holds a study with other settings.

    Examples
    --------
    >>> model = bm.models.TwoStepHybrid(fixed={"alpha": 0.5, "lam": 0.6, "stickiness": 0})
    >>> design = bm.Design("two_step", {"younger": 4, "older": 4}, trials=40)
    >>> omega = {"younger": (0.7, 0.5), "older": (0.3, 0.5)}
    >>> population = {"omega": omega, "beta1": (5, 0.3), "beta2": (3, 0.3)}
    >>> short = dict(replicates=2, draws=40, tune=40, chains=1, target_accept=0.8, workers=1)
    >>> table = bm.power(model, design, population, contrast="omega", **short)
    """
    options = StudyOptions(
        replicates, seed, folder, executor, workers, progress, draws, tune, chains, target_accept
    )
    sources = normalize_sources(model, design, population)
    if (contrast is None) == (correlation is None):
        raise ValueError(
            f"Exactly one of contrast and correlation is required; got contrast={contrast!r}, "
            f'correlation={correlation!r}. Give contrast="omega", or '
            'correlation=("omega", "score", 0.4).'
        )
    if correlation is not None and len(correlation) != 3:
        raise ValueError(
            'correlation must be two names and a value, such as ("omega", "score", 0.4); '
            f"got {correlation!r}."
        )
    designs = {
        label: task_design
        for label, (_, task_design, _) in sources.items()
        if isinstance(task_design, Design)
    }
    if len(designs) < len(sources):
        raise DataError(
            "design must be a bm.Design(task, people, trials=...); "
            f"got {describe_argument(design)}."
        )
    group = resolve_group(next(iter(designs.values())), group)

    def resize_sources(
        subjects: int | Mapping[str, int] | pd.DataFrame | None, trial_count: int | None
    ) -> TaskSpecs:
        return {
            label: (task_model, resize_design(designs[label], subjects, trial_count, group), spec)
            for label, (task_model, _, spec) in sources.items()
        }

    variants = [
        resize_sources(subjects, trial_count)
        for subjects, trial_count in product(to_size_list(people), to_size_list(trials))
    ]
    if not variants:
        raise ValueError(
            "people and trials each need at least one value; "
            f"got people={people!r}, trials={trials!r}."
        )
    effect = (
        CorrelationEffect(*correlation)
        if correlation
        else ContrastEffect(str(contrast), scale, between)
    )
    table = build_power_table(effect, variants, group, priors, interval, options)
    return table.set_plotter(partial(plot_power, table.copy()))
