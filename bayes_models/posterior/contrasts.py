"""Differences between groups: main effects, contrasts within levels, and interactions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.groups import Groups
from ..errors import DataError
from ..table import Table, get_warnings
from ..utils.messages import format_list, format_unknown_name
from ..utils.notes import NoteKind, add_source_name, make_caption, make_warning, select_notes
from ..utils.types import BoolArray, FloatArray
from .caveats import collect_caveats
from .conditions import At, ConditionalQuantity, describe_fit_settings, format_value
from .formula_fit import find_contradicted, find_inexpressible
from .posterior import SCALES, Posterior
from .summaries import describe_draws, describe_prior_dominance, format_interval_name

type Factors = str | Sequence[str] | None

STANDARDISED_DESCRIPTION = (
    "the mean on the link scale, in SDs between the people of a group (Cohen's d)"
)
SPREAD_PRIOR_NOTE = (
    "The prior pulls the groups' spreads together, so a small study understates their difference."
)
SCALE_DESCRIPTIONS = SCALES | {
    "standardised": STANDARDISED_DESCRIPTION,
    "spread": "the SD between the people of a group, on the link scale",
}


class ContrastWeights(NamedTuple):
    """Weights of shape (contrast, group), and the caption's clause on the averaged columns."""

    weights: pd.DataFrame
    averaging_clause: str


class ContrastResult(NamedTuple):
    """A table of contrasts, and its draws of shape (draw, contrast)."""

    table: Table
    draws: FloatArray


class Cells(NamedTuple):
    """Each combination of a group with a setting of the predictors, ordered by group."""

    groups: Groups
    settings: list[dict[str, object]]
    within: list[str]


class FormulaCheck(NamedTuple):
    """Notes on a quantity's formulas, and a mask of the contrasts that the data contradict."""

    notes: list[str]
    is_withheld: BoolArray


def list_factors(factors: Factors) -> list[str]:
    return [factors] if isinstance(factors, str) else list(factors or [])


def resolve_factors(factors: Factors, groups: Groups) -> list[str]:
    """Return `factors` as a list of validated group column names."""
    names = list_factors(factors)
    for name in names:
        if name not in groups.columns:
            raise DataError(format_unknown_name("group column", name, groups.columns))
    return names


def build_contrast_weights(groups: Groups, between: Factors, within: Factors) -> ContrastWeights:
    """Return group weights that compare the levels of `between` at each level of `within`."""
    if len(groups.labels) < 2:
        raise DataError("This fit has one group, so there is nothing to contrast. Fit with group=.")
    within_columns = resolve_factors(within, groups)
    other_columns = [name for name in groups.columns if name not in within_columns]
    between_columns = resolve_factors(between, groups) or other_columns[:1]
    selected_columns = between_columns + within_columns
    if not between_columns or len(set(selected_columns)) < len(selected_columns):
        raise DataError(
            "between= and within= must name different group columns; "
            f"got between={between!r} and within={within!r}."
        )
    averaged_columns = [name for name in groups.columns if name not in selected_columns]
    group_levels = groups.levels
    levels = {name: list(group_levels[name].cat.categories) for name in group_levels}
    if constant_columns := [name for name in between_columns if len(levels[name]) < 2]:
        raise DataError(
            f"Every subject has the same {constant_columns[0]}, so there is nothing to contrast."
        )

    group_names = format_list(map(repr, groups.labels))
    weights_by_label = {}
    for stratum in product(*(levels[name] for name in within_columns)):
        is_in_stratum = (group_levels[within_columns] == list(stratum)).all(axis=1).to_numpy()
        stratum_label = format_list(
            f"{name} = {level}" for name, level in zip(within_columns, stratum, strict=True)
        )
        for pairs in product(*(combinations(levels[name], 2) for name in between_columns)):
            weights = is_in_stratum.astype(float)
            for name, (first, second) in zip(between_columns, pairs, strict=True):
                column = group_levels[name]
                weights *= (column == second).to_numpy(float) - (column == first).to_numpy(float)
            differences = [f"{second} - {first}" for first, second in pairs]
            label = differences[0]
            if len(pairs) > 1:
                label = " × ".join(f"({difference})" for difference in differences)
            if within_columns:
                label += f" | {stratum_label}"
            averaged_levels = group_levels.loc[weights != 0, averaged_columns]
            averaged_count = len(averaged_levels.drop_duplicates()) if averaged_columns else 1
            if np.count_nonzero(weights) == 2 ** len(between_columns) * averaged_count > 0:
                weights_by_label[label] = weights / averaged_count
            elif averaged_columns and weights.any():
                raise DataError(
                    f"{label} cannot be averaged over {format_list(averaged_columns)}: some "
                    f"combinations have no subjects. The groups are {group_names}. Use within=."
                )
    if not weights_by_label:
        raise DataError(
            f"No such contrast can be made from the groups {group_names}; "
            f"got between={between!r} and within={within!r}."
        )
    return ContrastWeights(
        pd.DataFrame.from_dict(weights_by_label, orient="index", columns=groups.labels),
        f", averaged equally over {format_list(averaged_columns)}" if averaged_columns else "",
    )


def build_main_effect_weights(groups: Groups) -> ContrastWeights:
    """Return the weights that compare the levels of the first group column; there may be none."""
    # An incomplete design cannot be averaged, so the second attempt stratifies it.
    for within in (None, groups.columns[1:]):
        with suppress(DataError):
            return build_contrast_weights(groups, None, within)
    return ContrastWeights(pd.DataFrame(columns=groups.labels), "")


def build_cells(quantity: ConditionalQuantity, between: Factors, within: Factors, at: At) -> Cells:
    """Cross the groups with the values in `at`, and with the predictors that are contrasted."""
    groups = quantity.posterior.groups
    within_columns = list_factors(within)
    named_columns = [*list_factors(between), *within_columns]
    values = quantity.resolve_values(at)
    for name in named_columns:
        if name not in groups.columns and name not in values:
            values[name] = quantity.list_levels(name)
    factors = [name for name in values if len(values[name]) > 1 or name in named_columns]
    within_columns += [name for name in factors if name not in named_columns]
    levels = groups.levels
    for name in factors:
        labels = list(map(format_value, values[name]))
        levels = levels.merge(pd.DataFrame({name: pd.Categorical(labels, labels)}), how="cross")
    if factors:
        levels.index = pd.Index([", ".join(row) for row in levels.itertuples(index=False)])
    settings = [dict(zip(values, row, strict=True)) for row in product(*values.values())]
    return Cells(Groups(levels, groups.group_indices), settings, within_columns)


def check_formulas(posterior: Posterior, weights: Mapping[str, FloatArray]) -> FormulaCheck:
    """Return notes on the formulas of some parameters, and which contrasts to withhold.

    `weights` holds each parameter's weights, of shape (contrast, group).
    """
    parameters = [name for name in weights if len(posterior.effects.get_term_indices(name))]
    notes = ["Each group is taken at its own people's covariates."] if parameters else []
    is_withheld = np.zeros(max(map(len, weights.values()), default=1), dtype=bool)
    for parameter in parameters:
        # Only the differences between groups can contradict a formula.
        differences = weights[parameter] - weights[parameter].mean(axis=1, keepdims=True)
        rows = np.flatnonzero(~np.isclose(differences, 0).all(axis=1))
        is_contradicted = find_contradicted(posterior, parameter, differences[rows])
        is_withheld[rows] |= is_contradicted
        warning = f"the formula of {parameter} has no term for this contrast"
        if is_contradicted.any():
            notes.append(
                make_warning(
                    f"{warning}, and the groups differ more than its terms allow, so the contrast "
                    f"is left empty. Add {format_list(posterior.groups.columns)} to the formula."
                )
            )
        if np.any(find_inexpressible(posterior, parameter, differences[rows]) & ~is_contradicted):
            notes.append(make_warning(f"{warning}, so it shows only what its own terms imply."))
    return FormulaCheck(notes, is_withheld)


def compute_parameter_weights(
    quantity: ConditionalQuantity, cells: Cells, weights: FloatArray
) -> dict[str, FloatArray]:
    """Return the group weights that cell `weights` imply for each input of `quantity`."""
    weights = weights.reshape(len(weights), -1, len(cells.settings))
    result = dict.fromkeys(quantity.posterior.find_dependencies(quantity.name), weights.sum(axis=2))
    for index, setting in enumerate(cells.settings):
        for codes in quantity.compute_codes(setting).values():
            for slope, code in codes.items():
                result[slope] = result.get(slope, 0) + code * weights[..., index]
    return result


def resolve_scale(scale: str) -> str:
    """Return the canonical spelling of a contrast's `scale`."""
    scale = "standardised" if scale == "standardized" else scale
    if scale not in SCALE_DESCRIPTIONS:
        raise ValueError(format_unknown_name("scale", scale, SCALE_DESCRIPTIONS))
    return scale


def describe_scale(posterior: Posterior, name: str, scale: str) -> str:
    """Return what a contrast of the quantity `name` on `scale` compares."""
    quantity = posterior.get_quantity(name)
    if not posterior.find_dependencies(name):
        # A mixture weight is a property of the group, so it has no subject-level scale.
        return f"the {quantity.meaning}"
    if scale == "spread" and quantity in posterior.model.derived:
        return "the SD between the people of a group, on the natural scale"
    link_clause = f" ({quantity.link})" if scale in ("link", "spread") else ""
    return SCALE_DESCRIPTIONS[scale] + link_clause


def describe_columns(scale: str, interval: float) -> str:
    """Return the caption's sentence on the columns of a table of contrasts."""
    return (
        f"Posterior {'median' if scale == 'standardised' else 'mean'}, "
        f"{format_interval_name(interval)}, and probability that the difference is above 0."
    )


def compute_contrast(
    posterior: Posterior,
    name: str,
    scale: str,
    interval: float,
    between: Factors,
    within: Factors,
    rope: float | tuple[float, float] | None,
    at: At = None,
) -> ContrastResult:
    """Return the differences in the quantity `name` on `scale`, and their draws."""
    quantity = ConditionalQuantity(posterior, posterior.get_quantity(name).name)
    scale = resolve_scale(scale)
    if scale not in SCALES and not posterior.find_dependencies(name):
        raise DataError(f"scale={scale!r} requires a between-subject SD, and {name} has no spread.")
    cells = build_cells(quantity, between, within, at)
    weight_table, averaging_clause = build_contrast_weights(cells.groups, between, cells.within)
    weights = weight_table.to_numpy()

    def compute_cell_draws(cell_scale: str) -> FloatArray:
        draws = [quantity.compute_group_draws(setting, cell_scale) for setting in cells.settings]
        return np.stack(draws, axis=-1).reshape(len(draws[0]), -1)

    draws = compute_cell_draws("link" if scale == "standardised" else scale) @ weights.T
    if scale == "standardised":
        variance = compute_cell_draws("spread") ** 2
        draws = draws / np.sqrt(variance @ (weights.T != 0) / np.count_nonzero(weights, axis=1))
    table = describe_draws(draws, weight_table.index.rename(name), interval)
    if scale == "standardised":
        # A ratio whose denominator may be near 0 has no posterior mean.
        table = table.assign(mean=np.median(draws, axis=0)).rename(columns={"mean": "median"})
        table.attrs["notes"] = []
    parameter_weights = compute_parameter_weights(quantity, cells, weights)
    notes, is_withheld = check_formulas(posterior, parameter_weights)
    if rope is not None:
        lower, upper = np.multiply(rope, [-1, 1]) if np.ndim(rope) == 0 else np.asarray(rope)
        if not lower < upper:
            raise ValueError(f"rope= must be a positive number or (lower, upper); got {rope}.")
        table["p_in_rope"] = ((draws >= lower) & (draws <= upper)).mean(axis=0)
        notes.append(f"p_in_rope is the probability of a difference from {lower:g} to {upper:g}.")
    table.loc[np.broadcast_to(is_withheld, len(table))] = np.nan
    if scale == "spread":
        notes.append(SPREAD_PRIOR_NOTE)
    sentences = [
        f"Difference in {name}: {describe_scale(posterior, name, scale)}{averaging_clause}.",
        *quantity.describe_settings(cells.settings[0], cells.groups.columns),
        describe_columns(scale, interval),
    ]
    table.add_notes(
        *collect_caveats(posterior),
        *describe_prior_dominance(posterior, [name]),
        *notes,
        make_caption(" ".join(sentences)),
    )
    return ContrastResult(table, draws)


def compute_all_contrasts(
    posterior: Posterior, scale: str, interval: float, between: Factors, within: Factors, at: At
) -> dict[str, ContrastResult]:
    """Return the contrasts of each quantity that has `scale` and depends on the named columns."""
    scale = resolve_scale(scale)
    columns = {*list_factors(between), *list_factors(within), *(at or {})}
    columns -= set(posterior.groups.columns)
    names = [
        name
        for name in posterior.quantities
        if (scale in SCALES or posterior.find_dependencies(name))
        and (not columns or columns <= ConditionalQuantity(posterior, name).predictors.keys())
    ]
    # If no quantity qualifies, the contrast of the first raises the error.
    return {
        name: compute_contrast(posterior, name, scale, interval, between, within, None, at)
        for name in names or list(posterior.quantities)[:1]
    }


def concatenate_contrasts(
    posterior: Posterior, results: Mapping[str, ContrastResult], scale: str, interval: float, at: At
) -> Table:
    """Return the tables of `results` as one, indexed by (parameter, contrast)."""
    scale = resolve_scale(scale)
    tables = {name: result.table for name, result in results.items()}
    frames = {name: pd.DataFrame(table) for name, table in tables.items()}
    caveats = collect_caveats(posterior)
    notes = [
        add_source_name(note, name) if note.kind == NoteKind.POINT_ESTIMATE else note
        for name, table in tables.items()
        for note in select_notes(table.notes, NoteKind.POINT_ESTIMATE, NoteKind.INFO)
    ]
    sentences = [f"Differences in {SCALE_DESCRIPTIONS[scale]}."]
    if scale not in ("median", "mean") and posterior.model.derived:
        sentences.append("A derived quantity has no link, so it is on the natural scale.")
    if len(posterior.groups.columns) > 1:
        sentences.append("The levels of any other group columns are weighted equally.")
    sentences += describe_fit_settings(posterior, at)
    brief = " ".join([*sentences, f"Lines are {format_interval_name(interval)}s."])
    sentences.append(describe_columns(scale, interval))
    table = Table(pd.concat(frames, names=["parameter", "contrast"]))
    table.attrs["notes"] = list(dict.fromkeys([*caveats, *get_warnings(*tables.values()), *notes]))
    return table.add_notes(make_caption(" ".join(sentences), brief))


def compute_main_effects(posterior: Posterior) -> dict[str, ContrastResult]:
    """Return each quantity's contrasts between the levels of the first group column, if any."""
    # An incomplete design cannot be averaged, so the second attempt stratifies it.
    for within in (None, posterior.groups.columns[1:]):
        with suppress(DataError):
            return {
                name: compute_contrast(
                    posterior, name, "median", 0.95, between=None, within=within, rope=None
                )
                for name in posterior.quantities
            }
    return {}
