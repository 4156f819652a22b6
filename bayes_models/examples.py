"""Simulated studies for the demo and the manual. They are not empirical results."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri
from scipy.stats import qmc

from .data.dataset import Data
from .data.read import read
from .models import (
    WSLS,
    Baseline,
    Hybrid,
    Mixture,
    ScaledDifferenceDDM,
    TwoStepDecay,
    TwoStepHybrid,
)
from .models.base import Model
from .models.parameters import LINKS
from .simulation.design import Design
from .simulation.simulate import simulate
from .tasks.dynamic.schedules import SCHEDULES
from .tasks.intertemporal import Intertemporal

__all__ = [
    "simulated_dynamic",
    "simulated_intertemporal",
    "simulated_planning",
    "simulated_two_step",
    "worthy_design",
]


def simulated_two_step(people: int = 40, trials: int = 200, seed: int = 1) -> Data:
    """Simulate a two-step study in which older adults have less model-based control.

    The true median of omega is 0.7 for younger adults and 0.35 for older adults.

    Parameters
    ----------
    people : int, default 40
        Number of subjects in each age group.
    trials : int, default 200
        Number of trials for each subject.
    seed : int, default 1
        Seed of the simulation.

    Returns
    -------
    Data
        The trials, with each subject's true parameters in ``.truth``.

    Examples
    --------
    >>> len(bm.examples.simulated_two_step(people=3, trials=20).subjects)
    6
    """
    population = {
        "alpha": (0.5, 0.8),
        "lam": (0.6, 0.8),
        "omega": {"younger": (0.7, 0.7), "older": (0.35, 0.7)},
        "beta1": (5.0, 0.4),
        "beta2": (3.5, 0.4),
        "stickiness": (0.7, 0.5),
    }
    design = Design("two_step", {"younger": people, "older": people}, trials=trials)
    return simulate(TwoStepHybrid(), design, population, seed=seed)


WORTHY_GROUP_COLUMNS = ["age_group", "schedule", "options"]
HYBRID_POPULATION: dict[str, object] = {
    "eta": (0.5, 1),
    "alpha": (expit(-0.5), 1),
    "theta": (expit(-2), 1),
    "omega": {"younger": (expit(1.5), 0.8), "older": (expit(0.6), 0.8)},
    "beta": (0.03, 0.5),
    "stickiness": (1, 0.7),
}
WSLS_POPULATION = {"p_stay_win": (0.85, 0.7), "p_shift_loss": (0.45, 0.7)}
BASELINE_POPULATION = dict.fromkeys(["bias_2", "bias_3", "bias_4"], (0, 0.8))
STRATEGIES: list[tuple[Model, Mapping[str, object]]] = [
    (Hybrid(), HYBRID_POPULATION),
    (WSLS(), WSLS_POPULATION),
    (Baseline(), BASELINE_POPULATION),
]
AGE_GROUPS = ["younger", "older"]
# This maps each cell to (median of omega, proportion of WSLS users). The proportions follow the
# paper's Table 3, and the medians make the expected share of increasing choices that of the paper.
DYNAMIC_CELLS = {
    ("younger", "increasing-optimal", 2): (0.55, 0.3),
    ("younger", "increasing-optimal", 4): (0.96, 0.1),
    ("younger", "decreasing-optimal", 2): (0.81, 0.3),
    ("younger", "decreasing-optimal", 4): (0.86, 0.1),
    ("older", "increasing-optimal", 2): (0.71, 0.6),
    ("older", "increasing-optimal", 4): (0.59, 0.15),
    ("older", "decreasing-optimal", 2): (0.64, 0.1),
    ("older", "decreasing-optimal", 4): (0.49, 0.15),
}
# The options' rewards differ by 10 in the first schedule and by 60 in the second.
BETA_MEDIANS = {"increasing-optimal": 0.3, "decreasing-optimal": 0.1}
BASELINE_PROPORTION = 0.05
OMEGA_SPREAD = 1.0
# The test scores share one factor, which has this correlation with logit omega within a cell.
MEMORY_FACTOR_CORRELATION = 0.5
# These are the paper's correlations of omega with four recall and recognition scores.
MEMORY_CORRELATIONS = {
    "immediate_cued_recall": 0.32,
    "delayed_free_recall": 0.34,
    "delayed_cued_recall": 0.40,
    "recognition": 0.44,
}


def worthy_design(people: int = 91, trials: int = 250) -> Design:
    """Return Worthy et al.'s between-subject design: age group × schedule × option count.

    Parameters
    ----------
    people : int, default 91
        Number of subjects in each age group.
    trials : int, default 250
        Number of trials for each subject.

    Returns
    -------
    Design
        A design of the dynamic task, for `simulate`.

    Examples
    --------
    >>> len(bm.examples.worthy_design(people=4).subjects())
    8
    """
    conditions = [(schedule, option_count) for schedule in SCHEDULES for option_count in (2, 4)]
    subjects = pd.DataFrame(
        [
            (age, *conditions[index % len(conditions)])
            for age in AGE_GROUPS
            for index in range(people)
        ],
        columns=WORTHY_GROUP_COLUMNS,
    )
    subjects["age_group"] = pd.Categorical(subjects["age_group"], AGE_GROUPS)
    return Design("dynamic", subjects, trials=trials)


def draw_cell_parameters(
    ids: pd.Index, cell: tuple[str, str, int], generator: np.random.Generator
) -> pd.DataFrame:
    """Draw a strategy and every strategy's parameters for the subjects `ids` of one `cell`.

    A Latin hypercube keeps the sample of a small cell close to its population.
    """
    omega, wsls_proportion = DYNAMIC_CELLS[cell]
    _, schedule, _ = cell
    population: dict[str, Any] = {**HYBRID_POPULATION, **WSLS_POPULATION, **BASELINE_POPULATION}
    population |= {"omega": (omega, OMEGA_SPREAD), "beta": (BETA_MEDIANS[schedule], 0.5)}
    links = {item.name: LINKS[item.link] for model, _ in STRATEGIES for item in model.parameters}
    names = [*population, "strategy"]
    quantiles = pd.DataFrame(
        qmc.LatinHypercube(len(names), rng=generator).random(len(ids)), ids, names
    )
    bins = np.cumsum([0, BASELINE_PROPORTION, wsls_proportion, 1])
    parameters = pd.DataFrame(index=ids)
    for name, (median, sd) in population.items():
        link = links.get(name, LINKS["identity"])
        parameters[name] = link.to_constrained(
            link.to_unconstrained(median) + sd * ndtri(quantiles[name])
        )
    strategies = pd.cut(quantiles["strategy"], bins, labels=["Baseline", "WSLS", "Hybrid"])
    return parameters.assign(strategy=strategies.astype(str))


def draw_memory_scores(
    standardised_omega: pd.Series, generator: np.random.Generator
) -> pd.DataFrame:
    """Draw the z-scores of `MEMORY_CORRELATIONS`, and add their mean as the column ``memory``."""

    def draw_correlated(values: pd.Series, correlation: float) -> pd.Series:
        noise = generator.normal(0, np.sqrt(1 - correlation**2), len(values))
        return correlation * values + noise

    factor = draw_correlated(standardised_omega, MEMORY_FACTOR_CORRELATION)
    scores = pd.DataFrame(
        {
            name: draw_correlated(factor, correlation / MEMORY_FACTOR_CORRELATION)
            for name, correlation in MEMORY_CORRELATIONS.items()
        }
    )
    return scores.assign(memory=scores.mean(axis=1)).round(2)


def simulated_dynamic(people: int = 91, trials: int = 250, seed: int = 1) -> Data:
    """Simulate Worthy et al.'s design with subjects who use different strategies.

    Subjects follow ``Hybrid(gain=1, slope=5)``, WSLS or the baseline. Each cell's omega is set so
    that its share of increasing choices is the paper's. Older adults have four memory scores that
    correlate 0.32 to 0.44 with the logit of omega within a cell, and their mean, ``memory``.

    Parameters
    ----------
    people : int, default 91
        Number of subjects in each age group.
    trials : int, default 250
        Number of trials for each subject.
    seed : int, default 1
        Seed of the simulation.

    Returns
    -------
    Data
        The trials, with each subject's strategy and its parameters in ``.truth``.

    Examples
    --------
    >>> "strategy" in bm.examples.simulated_dynamic(people=4, trials=40).truth
    True
    """
    design = worthy_design(people, trials)
    generator = np.random.default_rng([seed, 1])
    subjects = design.subjects()
    cells = subjects.groupby(WORTHY_GROUP_COLUMNS, observed=True)
    parameters = pd.concat(
        draw_cell_parameters(members.index, cell, generator) for cell, members in cells
    )
    mixture = Mixture(models=[Hybrid(gain=1, slope=5), WSLS(), Baseline()])
    simulated_data = simulate(mixture, design, parameters, seed=seed)
    truth = pd.DataFrame(simulated_data.truth)
    medians = [DYNAMIC_CELLS[tuple(cell)][0] for cell in subjects[WORTHY_GROUP_COLUMNS].values]
    standardised_omega = (logit(truth["omega"]) - logit(medians)) / OMEGA_SPREAD
    is_older = subjects["age_group"] == "older"
    subjects = subjects.join(draw_memory_scores(standardised_omega[is_older], generator))
    for model, component_population in STRATEGIES:
        names = [*component_population, *(quantity.name for quantity in model.derived)]
        truth.loc[truth["strategy"] != type(model).__name__, names] = np.nan
    data = read(
        simulated_data.trials.drop(columns=WORTHY_GROUP_COLUMNS), "dynamic", subjects=subjects
    )
    return replace(data, truth=truth, source="Simulated mixture of strategies")


INTERTEMPORAL_POPULATION: dict[str, object] = {
    "v0": (-0.6, 0.35),
    "v1": (0.07, 0.03),
    "a": (2.6, 0.2),
    "t": (0.65, 0.2),
    "z": (0.5, 0.2),
    "sz": (0.25, 0.3),
    "contaminant": (0.02, 0.7),
}


def simulated_intertemporal(people: int = 120, seed: int = 1) -> Data:
    """Simulate Hunter et al.'s intertemporal choice design: 102 offers, with a deadline of 6 s.

    Parameters
    ----------
    people : int, default 120
        Number of subjects.
    seed : int, default 1
        Seed of the simulation.

    Returns
    -------
    Data
        Choices and response times from `models.ScaledDifferenceDDM`, with ``.truth``.

    Examples
    --------
    >>> len(bm.examples.simulated_intertemporal(people=2).trials)
    204
    """
    design = Design(Intertemporal(deadline=6), people)
    return simulate(ScaledDifferenceDDM(), design, INTERTEMPORAL_POPULATION, seed=seed)


def simulated_planning(intertemporal: Data, people: int = 32, seed: int = 1) -> Data:
    """Simulate the two-step task for the first subjects of a simulated intertemporal study.

    The true correlation between ``beta_mb`` and ``mean_drift`` is 0.35.

    Parameters
    ----------
    intertemporal : Data
        The result of `simulated_intertemporal`.
    people : int, default 32
        Number of its subjects who also do the two-step task.
    seed : int, default 1
        Seed of the simulation.

    Returns
    -------
    Data
        Trials from `models.TwoStepDecay`, with ``.truth``.

    Examples
    --------
    >>> intertemporal = bm.examples.simulated_intertemporal(people=4)
    >>> len(bm.examples.simulated_planning(intertemporal, people=3).subjects)
    3
    """
    generator = np.random.default_rng(seed)
    drift = pd.DataFrame(intertemporal.truth)["mean_drift"]
    standardised_drift = ((drift - drift.mean()) / drift.std()).iloc[:people]
    noise = generator.normal(size=(6, len(standardised_drift)))
    truth = pd.DataFrame(
        {
            "beta_mb": 0.8 + 0.4 * (0.35 * standardised_drift + np.sqrt(1 - 0.35**2) * noise[0]),
            "alpha": expit(0.6 * noise[1]),
            "gamma": expit(1 + 0.6 * noise[2]),
            "beta_mf0": 0.1 + 0.1 * noise[3],
            "beta_mf1": 0.6 + 0.3 * noise[4],
            "beta2": np.exp(0.3 + 0.3 * noise[5]),
        }
    )
    return simulate(TwoStepDecay(), Design("two_step", truth[[]]), truth, seed=seed)
