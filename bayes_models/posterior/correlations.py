"""Correlations of subject-level parameters: across tasks, partial, and across conditions."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from ..errors import ModelError
from ..hierarchy.slopes import group_by_factor, make_level_codes
from ..table import Table
from ..utils.messages import format_list
from ..utils.notes import make_caption
from ..utils.types import FloatArray
from .caveats import collect_caveats
from .contrasts import build_main_effect_weights
from .covariances import compute_covariances
from .posterior import Posterior
from .summaries import describe_draws, format_interval_name

SHARED_CORRELATIONS_NOTE = (
    "The groups share their correlations. To compare them, fit with correlated_by_group=True."
)


def compute_correlations(covariance: FloatArray) -> FloatArray:
    """Return the correlation of the first two variables of each matrix in `covariance`."""
    return covariance[..., 0, 1] / np.sqrt(covariance[..., 0, 0] * covariance[..., 1, 1])


def pool_groups(posterior: Posterior, correlations: FloatArray) -> FloatArray:
    """Return the mean of `correlations` over their last axis, weighted by group size."""
    return np.average(correlations, axis=-1, weights=posterior.groups.sizes)


def tabulate_correlations(
    posterior: Posterior, draws: FloatArray, index: pd.MultiIndex, description: str, interval: float
) -> Table:
    """Summarise `draws` of shape (draw, row of `index`, group), by group if the fit allows it."""
    caption = (
        f"{description}. Posterior mean, {format_interval_name(interval)}, and probability that "
        "it is above 0."
    )
    caveats = collect_caveats(posterior)

    def tabulate_columns(values: FloatArray, labels: pd.Index) -> Table:
        rows = [(*row, label) for row in index for label in labels]
        table_index = pd.MultiIndex.from_tuples(rows, names=[*index.names, labels.name])
        return describe_draws(values.reshape(len(values), -1), table_index, interval)

    if not posterior.population.correlations.by_group:
        table = describe_draws(pool_groups(posterior, draws), index, interval).add_notes(*caveats)
        if len(posterior.groups.labels) > 1:
            table.add_notes(SHARED_CORRELATIONS_NOTE)
        return table.add_notes(make_caption(caption))
    table = tabulate_columns(draws, pd.Index(posterior.groups.labels, name="group"))
    table.add_notes(*caveats, make_caption(caption), "The groups' differences are in .contrasts.")
    weights, averaging_clause = build_main_effect_weights(posterior.groups)
    contrasts = Table()
    if len(weights):
        contrasts = tabulate_columns(draws @ weights.to_numpy().T, weights.index.rename("contrast"))
    caption = (
        f"Differences between groups{averaging_clause} in the {caption[0].lower()}{caption[1:]}"
    )
    contrasts.add_notes(*caveats, make_caption(caption))
    return table.attach_attributes(contrasts=contrasts)


def compute_partial_correlation(
    posterior: Posterior, pair: Sequence[str], control: list[str]
) -> FloatArray:
    """Return draws of the correlation of `pair` given `control`, pooled over the groups."""
    return pool_groups(posterior, compute_group_correlations(posterior, pair, control))


def compute_group_correlations(
    posterior: Posterior, pair: Sequence[str], control: list[str]
) -> FloatArray:
    """Return the correlation of `pair` given `control`, of shape (draw, group)."""
    names = [*pair, *control]
    inputs = [set(posterior.find_dependencies(name)) for name in names]
    input_names = set().union(*inputs)
    if len(set(names)) < len(names) or not all(inputs):
        raise ModelError(
            "A correlation needs different parameters, or quantities derived from them; "
            f"got {format_list(names)}."
        )
    if not any(input_names <= set(block) for block in posterior.model.correlated):
        raise ModelError(
            f"This fit takes some of {format_list(names)} to be independent, so it cannot "
            f"correlate them. Fit with correlated={names}."
        )
    covariance = compute_covariances(posterior, names)
    explained = covariance[..., :2, 2:] @ np.linalg.solve(
        covariance[..., 2:, 2:], covariance[..., 2:, :2]
    )
    return compute_correlations(covariance[..., :2, :2] - explained)


def build_correlation_table(
    posterior: Posterior, names: Sequence[str], control: str | Sequence[str], interval: float
) -> Table:
    """Return correlations of each pair of `names`, or by default of every modelled pair."""
    control = [control] if isinstance(control, str) else list(control)
    for name in control:
        if name not in posterior.quantities and name in posterior.data.subjects:
            raise ModelError(
                f"control= takes parameters. To hold {name} constant, fit with effects={name!r}."
            )
    pairs = list(combinations(names, 2)) or [
        pair
        for block in posterior.model.correlated
        for pair in combinations([*block, *find_headline_quantities(posterior, block)], 2)
        if not {*pair} & {*control}
        and (not names or names[0] in pair)
        and not set.intersection(*(set(posterior.find_dependencies(name)) for name in pair))
    ]
    if not pairs:
        raise ModelError(
            f"This fit has no such correlations (names={list(names)}, control={control}). "
            "Fit with correlated=True, or a list."
        )
    draws = np.stack([compute_group_correlations(posterior, pair, control) for pair in pairs], 1)
    controlled_names = list(control)
    if len(posterior.groups.labels) > 1 and not posterior.population.correlations.by_group:
        controlled_names.append("the group")
    input_names = {
        source for pair in pairs for name in pair for source in posterior.find_dependencies(name)
    }
    controlled_names += [
        term.name
        for term in posterior.effects.terms
        if term.parameter in input_names and term.name != "intercept"
    ]
    description = "Correlation of people's true values, with parameters on the link scale"
    if controlled_names:
        description += f", holding constant {format_list(dict.fromkeys(controlled_names))}"
    index = pd.MultiIndex.from_tuples(pairs, names=["first", "second"])
    return tabulate_correlations(posterior, draws, index, description, interval)


def find_headline_quantities(posterior: Posterior, names: list[str]) -> list[str]:
    """Return the headline derived quantities that depend only on the parameters `names`."""
    headline_names = [quantity.name for quantity in posterior.model.derived if quantity.headline]
    return [
        name
        for name in headline_names
        if set() < set(posterior.find_dependencies(name)) <= set(names)
    ]


def build_reliability_table(posterior: Posterior, interval: float) -> Table:
    """Return each parameter's correlation between the levels of its within-subject factors."""
    draws_by_label = {}
    for label, slopes in posterior.effects.slopes.items():
        for (parameter, factor), factor_slopes in group_by_factor(slopes).items():
            prefix = "" if parameter in posterior.quantities else f"{label}."
            names = [
                prefix + name for name in (parameter, *(slope.name for slope in factor_slopes))
            ]
            covariance = compute_covariances(posterior, names)
            levels = factor_slopes[0].levels
            codes = np.column_stack([np.ones(len(levels)), make_level_codes(len(levels))])
            for pair in combinations(range(len(levels)), 2):
                pair_codes = codes[list(pair)]
                pair_label = " with ".join(levels[level_index] for level_index in pair)
                draws_by_label[names[0], factor, pair_label] = compute_correlations(
                    pair_codes @ covariance @ pair_codes.T
                )
    if not draws_by_label:
        raise ModelError(
            "Reliability needs a parameter for each session: effects={'omega': 'session'}."
        )
    index = pd.MultiIndex.from_tuples(draws_by_label, names=["parameter", "factor", "levels"])
    description = (
        "Correlation of people's true link-scale values between two levels, within groups and "
        "free of trial noise"
    )
    draws = np.stack(list(draws_by_label.values()), axis=1)
    return tabulate_correlations(posterior, draws, index, description, interval)
