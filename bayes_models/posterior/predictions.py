"""The population's median of a quantity along a covariate, a condition or a trial predictor."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd

from ..errors import DataError
from ..hierarchy.design.effects import list_trial_columns
from ..hierarchy.design.formula import find_column, find_level
from ..table import Table
from ..utils.messages import format_list
from ..utils.notes import is_warning, make_caption
from ..utils.types import BoolArray
from .caveats import collect_caveats
from .conditions import At, ConditionalQuantity
from .contrasts import Factors, check_formulas, list_factors
from .posterior import Posterior
from .summaries import describe_draws, format_interval_name

GRID_POINT_COUNT = 25
PREDICTION_DRAW_COUNT = 1000


def list_axis_values(
    quantity: ConditionalQuantity, along: str, values: Sequence[object] | None, mask: BoolArray
) -> list[object]:
    """Return the validated `values` of `along`, or else a grid for the subjects in `mask`."""
    groups = quantity.posterior.groups
    if along in groups.columns and along not in quantity.predictors:
        levels = list(groups.levels[along].cat.categories)
        requested = levels if values is None else list(pd.Series(values))
        return [levels[find_level(value, levels, along)] for value in requested]
    predictor = quantity.get_predictor(along, "along=")
    if values is not None:
        return quantity.resolve_column_values(along, values, "values=")
    if predictor.levels:
        return list(predictor.levels)
    observed = predictor.values[mask] if along in quantity.covariates else predictor.values
    observed = observed.astype(float)
    return list(np.unique(np.linspace(observed.min(), observed.max(), GRID_POINT_COUNT)))


def split_setting(
    quantity: ConditionalQuantity, values: dict[str, object], along: str
) -> tuple[dict[str, object], BoolArray]:
    """Return the predictors among `values`, and a mask of the subjects in their groups."""
    groups = quantity.posterior.groups
    setting = dict(values)
    is_selected = np.ones(len(groups.labels), dtype=bool)
    for name in groups.columns:
        if name in values and not (name == along and name in quantity.predictors):
            is_selected &= groups.levels[name] == setting.pop(name)
    return setting, np.asarray(is_selected)[groups.group_indices] & quantity.select_subjects(values)


def predict_parameter(
    posterior: Posterior,
    name: str,
    along: str,
    values: Sequence[object] | None,
    by: Factors,
    at: At,
    interval: float,
) -> Table:
    """Return the median of `name` at the `values` of `along`, for each level of `by`."""
    quantity = ConditionalQuantity(posterior, posterior.get_quantity(name).name)
    groups = posterior.groups
    parts = posterior.data.parts.values()
    columns = [*posterior.data.subjects, *(x for part in parts for x in list_trial_columns(part))]
    along = find_column(along, list(dict.fromkeys(columns)), "along=")
    fixed_values = quantity.resolve_values(at)
    by = list_factors(by)
    if along in [*by, *fixed_values]:
        raise DataError(f"{along} is in along=, so it cannot be in by= or at=. Use values=.")
    for column in by:
        if column in groups.columns:
            fixed_values[column] = list(groups.levels[column].cat.categories)
        elif column not in fixed_values:
            fixed_values[column] = quantity.list_levels(column)
    by = list(dict.fromkeys([*by, *(x for x, levels in fixed_values.items() if len(levels) > 1)]))

    def iter_points() -> Iterator[dict[str, object]]:
        for combination in product(*fixed_values.values()):
            curve = dict(zip(fixed_values, combination, strict=True))
            _, mask = split_setting(quantity, curve, along)
            for value in list_axis_values(quantity, along, values, mask):
                yield curve | {along: value}

    draw_indices = posterior.select_thinned_indices(PREDICTION_DRAW_COUNT)
    points = []
    medians = []
    group_shares = []
    for point in iter_points():
        setting, mask = split_setting(quantity, point, along)
        if mask.any():
            points.append(point)
            medians.append(quantity.compute_moments(setting, [mask], "median", draw_indices))
            group_shares.append(groups.members[mask].mean(axis=0))
    if not points:
        raise DataError(f"No subject has a value of each of {format_list([along, *fixed_values])}.")
    index = pd.DataFrame(points).set_index([*by, along]).index
    table = describe_draws(np.hstack(medians), index, interval).drop(columns="p_positive")
    if any(x in groups.columns for x in by) or along not in quantity.predictors:
        inputs = [*posterior.find_dependencies(name), *quantity.regressions]
        notes, is_withheld = check_formulas(
            posterior, dict.fromkeys(inputs, np.array(group_shares))
        )
        table.loc[is_withheld] = np.nan
        table.add_notes(*filter(is_warning, notes))
    description = f"The median {name} at each value of {along}"
    if along in quantity.covariates:
        subject_count = quantity.select_subjects(points[0]).sum()
        description = (
            f"The median {name} if the {subject_count} people who have a value of {along} all had "
            "this one"
        )
    if by:
        description += f", by {format_list(by)}"
    if quantity.covariates.keys() - points[0].keys():
        description += "; people keep their other covariates"
    sentences = [
        f"{description}.",
        *quantity.describe_settings(points[0], [*by, along]),
        f"Posterior mean and {format_interval_name(interval)}.",
    ]
    return table.add_notes(*collect_caveats(posterior), make_caption(" ".join(sentences)))
