"""Two-stage correlations, which correlate estimates that were fitted per subject."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from ..errors import DataError
from ..numerics.mcd import compute_mcd_center
from ..posterior.intervals import compute_interval, validate_interval
from ..table import Table
from ..utils.messages import format_count, format_list, format_unknown_name
from ..utils.notes import add_source_name, make_caption
from ..utils.types import BoolArray, FloatArray, IndexArray
from .variables import align_columns, collect_source_notes

METHODS = ("pearson", "skipped")
P_VALUE_DESCRIPTIONS = {
    "two-sided": "p is two-sided",
    "greater": "p is one-sided, for r > 0",
    "less": "p is one-sided, for r < 0",
}
# This is the square root of the 97.5% quantile of chi-square with two degrees of freedom.
OUTLIER_IQR_MULTIPLIER = 2.7162
MIN_SUBJECT_COUNT = 6
# A residual SD below this proportion of a column's largest magnitude is rounding error.
MIN_RELATIVE_SD = 1e-10
HIERARCHICAL_NOTE = (
    "Hierarchical estimates are shrunk toward one common mean. The interval and p treat them as "
    "independent measurements."
)


@dataclass(frozen=True)
class CorrelationOptions:
    """The arguments of `correlate` that apply to every pair of variables."""

    method: str
    alternative: str
    resamples: int
    interval: float
    seed: int
    confirm: bool

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(format_unknown_name("method", self.method, METHODS))
        if self.alternative not in P_VALUE_DESCRIPTIONS:
            raise ValueError(
                format_unknown_name("alternative", self.alternative, P_VALUE_DESCRIPTIONS)
            )
        validate_interval(self.interval)


@dataclass(frozen=True, eq=False)
class Correlation:
    """The statistics of one pair of variables, with the points from which they were computed."""

    x_name: str
    y_name: str
    control_names: list[str]
    points: FloatArray  # (subject, 2); with controls, each column's mean plus its residuals
    is_outlier: BoolArray
    statistics: dict[str, float]
    notes: list[str]

    @property
    def label(self) -> str:
        """The index label of the pair's row."""
        return f"{self.x_name} with {self.y_name}"


def find_outliers(points: FloatArray) -> BoolArray:
    """Return a mask of the outliers among `points`, of shape (subject, 2) (Pernet et al., 2013).

    Distances are projections onto each line through the robust centre and one of the points.
    """
    offsets = points - compute_mcd_center(points)
    norms = np.linalg.norm(offsets, axis=1)
    distances = np.abs((offsets[norms > 0] / norms[norms > 0, None]) @ offsets.T)
    # np.quantile is faster on sorted rows, by more than the cost of the sort.
    lower, median, upper = np.quantile(np.sort(distances), [0.25, 0.5, 0.75], axis=1)
    thresholds = median + OUTLIER_IQR_MULTIPLIER * (upper - lower)
    return (distances > thresholds[:, None]).any(axis=0)


def build_control_design(values: FloatArray) -> FloatArray:
    """Return a design matrix of an intercept and the columns of `values` after the first two."""
    return np.column_stack([np.ones(len(values)), values[:, 2:]])


def compute_residuals(values: FloatArray) -> FloatArray:
    """Return the residuals of the first two columns of `values` on the others.

    A column that is constant, or that the others determine, has NaN residuals.
    """
    design = build_control_design(values)
    residuals = values[:, :2] - design @ np.linalg.lstsq(design, values[:, :2])[0]
    has_variance = residuals.std(axis=0) > MIN_RELATIVE_SD * np.abs(values[:, :2]).max(axis=0)
    return np.where(has_variance, residuals, np.nan)


def find_skipped_subjects(residuals: FloatArray, method: str) -> BoolArray:
    """Return a mask of the subjects that `method` omits, given `residuals` (subject, 2)."""
    if method == "skipped":
        return find_outliers(residuals / residuals.std(axis=0))
    return np.zeros(len(residuals), dtype=bool)


def compute_r(values: FloatArray, method: str, subject_indices: IndexArray) -> float:
    """Return the partial correlation in the rows `subject_indices`, or NaN if it is undefined."""
    residuals = compute_residuals(values[subject_indices])
    if not np.isfinite(residuals).all():
        return np.nan
    retained = residuals[~find_skipped_subjects(residuals, method)]
    return np.asarray(np.corrcoef(retained.T))[0, 1] if len(retained) > 2 else np.nan


def compute_p_value(r: float, values: FloatArray, alternative: str) -> float:
    """Return the p-value of the partial correlation `r` of `values`."""
    # A constant or collinear control, such as an unused category, costs no degree of freedom.
    degrees_of_freedom = len(values) - 1 - np.linalg.matrix_rank(build_control_design(values))
    t = r * np.sqrt(degrees_of_freedom / (1 - r * r))
    if alternative == "two-sided":
        return 2 * stats.t.sf(abs(t), degrees_of_freedom)
    return stats.t.sf(t if alternative == "greater" else -t, degrees_of_freedom)


def validate_shrinkage(columns: Sequence[pd.Series], allow_hierarchical: bool) -> None:
    """Raise a `DataError` if `columns` holds shrunk estimates that may not be correlated."""
    for column in columns:
        is_single_population = column.attrs.get("single_population", False)
        if not column.attrs.get("shrunk") or (allow_hierarchical and is_single_population):
            continue
        remedy = (
            "This fit has one population, so hierarchical=True accepts its estimates."
            if is_single_population
            else "hierarchical=True requires a fit of one model without group=, effects= or "
            "correlated=."
        )
        raise DataError(
            f"{column.name!r} holds hierarchical estimates, which are shrunk toward their group "
            "and can correlate for that reason alone. Use bm.fit_each; or fit with effects=, "
            f"correlated= or bm.fit_joint. {remedy}"
        )


# A bootstrap resample may have zero variance.
@np.errstate(all="ignore")
def compute_correlation(
    x: pd.Series, y: pd.Series, controls: Sequence[pd.Series], options: CorrelationOptions
) -> Correlation:
    """Correlate `x` with `y` given `controls`, over the subjects who have every value."""
    table, notes = align_columns([x, y, *controls], options.confirm)
    dummies = pd.get_dummies(table.iloc[:, 2:], drop_first=True) if controls else table[[]]
    values = np.column_stack([table.iloc[:, :2], dummies]).astype(float)
    control_names = [str(name) for name in table.columns[2:]]
    if len(values) < MIN_SUBJECT_COUNT + dummies.shape[1]:
        raise DataError(
            f"{format_count(len(values), 'subject has', 'subjects have')} every value: too few to "
            "correlate. Check that the indexes of x and y are the same subject IDs."
        )
    residuals = compute_residuals(values)
    for column, is_constant in zip([x, y], np.isnan(residuals).any(axis=0), strict=True):
        if is_constant:
            condition = f" given {format_list(control_names)}" if controls else ""
            raise DataError(
                f"{column.name!r} is constant{condition}, so it has no correlation. It must vary "
                "between subjects, and control= must not determine it."
            )
    all_subjects = np.arange(len(values))
    statistic = partial(compute_r, values, options.method)
    bootstrap = stats.bootstrap(
        [all_subjects],
        statistic,
        n_resamples=options.resamples,
        method="percentile",
        vectorized=False,
        rng=options.seed,
    )
    lower, upper = compute_interval(bootstrap.bootstrap_distribution, options.interval)
    r = statistic(all_subjects)
    is_outlier = find_skipped_subjects(residuals, options.method)
    if options.method == "skipped":
        p = np.nan
        outlier_ids = format_list(table.index[is_outlier], 20)
        notes.append(f"Skipped as outliers: {outlier_ids or 'nobody'}.")
    else:
        p = compute_p_value(r, values, options.alternative)
    statistics = {"r": r, "lower": lower, "upper": upper, "p": p, "people": len(values)}
    points = values[:, :2].mean(axis=0) + residuals
    return Correlation(
        str(x.name), str(y.name), control_names, points, is_outlier, statistics, notes
    )


def format_correlation_caption(control_names: Sequence[str], options: CorrelationOptions) -> str:
    """Return the caption of a table of correlations that control for `control_names`."""
    description = f"{options.method.capitalize()} correlation"
    if control_names:
        description += f", controlling for {format_list(control_names)}"
    description += (
        f", with a {100 * options.interval:g}% percentile interval from {options.resamples:,} "
        "resamples"
    )
    p_clause = f"; {P_VALUE_DESCRIPTIONS[options.alternative]}"
    return make_caption(
        f"{description}{p_clause if options.method == 'pearson' else ''}. Noisy estimates shrink r "
        "toward 0.",
        brief=f"{description}.",
    )


def build_two_stage_table(
    correlations: Sequence[Correlation], sources: Sequence[pd.Series], caption: str
) -> Table:
    """Return a row for each of `correlations`, with the notes of the `sources` columns."""
    table = Table(
        [correlation.statistics for correlation in correlations],
        [correlation.label for correlation in correlations],
    )
    table.add_notes(*collect_source_notes(sources))
    for correlation in correlations:
        for note in correlation.notes:
            is_shared = all(note in other.notes for other in correlations)
            text = note if is_shared else add_source_name(note, correlation.y_name)
            if text not in table.notes:
                table.add_notes(text)
    if any(column.attrs.get("shrunk") for column in sources):
        table.add_notes(HIERARCHICAL_NOTE)
    return table.add_notes(caption)
