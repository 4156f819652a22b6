"""Comparisons of observed and simulated signatures, for groups and for subjects."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ...utils.types import BoolArray, FloatArray, IndexArray
from ..intervals import compute_interval, compute_point_estimates

# This is the interquartile range of the standard normal distribution.
NORMAL_IQR = 1.349

type Reduction = Callable[[FloatArray], FloatArray]


def compute_robust_sd(values: FloatArray) -> FloatArray:
    """Return the IQR along the last axis, scaled to equal the SD of a normal distribution."""
    # Unlike np.nanquantile, this does not loop over the rows in Python.
    quartiles = pd.DataFrame(values.reshape(-1, values.shape[-1]).T).quantile([0.25, 0.75])
    ranges = np.diff(quartiles, axis=0).reshape(values.shape[:-1])
    return np.where(np.sum(~np.isnan(values), axis=-1) > 1, ranges / NORMAL_IQR, np.nan)


def compute_p_above(values: FloatArray) -> FloatArray:
    """Return the proportion of `values[1:]` that is above `values[0]`; a tie counts half."""
    is_tied = np.isclose(values[1:], values[0], rtol=1e-12, atol=1e-14)
    scores = np.where(is_tied, 0.5, values[1:] > values[0])
    return scores.sum(axis=0) / np.sum(~np.isnan(values[1:]), axis=0)


@dataclass(frozen=True, eq=False)
class SignatureDraws:
    """One task's signatures in the observed study, followed by those in each simulated one."""

    names: list[tuple[str, str]]  # (signature, condition)
    values: FloatArray  # (study, name, subject)
    uses_median: BoolArray  # (name,)
    group_indices: IndexArray  # (subject,)
    group_labels: list[str]

    def _reduce_groups(self, reduce: Reduction, reduce_robustly: Reduction) -> FloatArray:
        """Return each group's reduction over its subjects, of shape (study, group, name)."""
        results = np.full((len(self.values), len(self.group_labels), len(self.names)), np.nan)
        # A signature may be NaN for every subject of a group.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            for group_index in np.unique(self.group_indices):
                values = self.values[..., self.group_indices == group_index]
                results[:, group_index] = reduce(values)
                if self.uses_median.any():
                    robust_results = reduce_robustly(values[:, self.uses_median])
                    results[:, group_index, self.uses_median] = robust_results
        return results

    @cached_property
    def centres(self) -> FloatArray:
        """Each group's mean or median, of shape (study, group, name)."""
        return self._reduce_groups(
            lambda values: np.nanmean(values, axis=-1), lambda values: np.nanmedian(values, axis=-1)
        )

    def _tabulate(self, values: FloatArray, labels: pd.Index, interval: float) -> pd.DataFrame:
        """Compare the studies in `values`, of shape (study, label, name), with the first."""
        values = values.reshape(len(values), -1)
        observed = values[0]
        # A choice-only model simulates no RTs, so its RT signatures are NaN.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            lower, upper = compute_interval(values[1:], interval)
            predicted = compute_point_estimates(
                values[1:], interval, np.nanmean(values[1:], axis=0)
            ).point
            p_above = compute_p_above(values)
        tolerance = 1e-12 * np.abs(observed)
        index = pd.MultiIndex.from_tuples(
            [(label, *name) for label in labels for name in self.names],
            names=[labels.name, "signature", "condition"],
        )
        columns = {
            "observed": observed,
            "predicted": predicted,
            "lower": lower,
            "upper": upper,
            "p_above": p_above,
            "outside": (observed < lower - tolerance) | (observed > upper + tolerance),
        }
        return pd.DataFrame(columns, index).dropna(subset=["observed", "predicted"])

    def compare_centres(self, interval: float) -> pd.DataFrame:
        """Return the check of each group's mean or median."""
        return self._tabulate(self.centres, pd.Index(self.group_labels, name="group"), interval)

    def compare_spreads(self, interval: float) -> pd.DataFrame:
        """Return the check of the SD between the subjects of each group."""
        sds = self._reduce_groups(lambda x: np.nanstd(x, axis=-1, ddof=1), compute_robust_sd)
        return self._tabulate(sds, pd.Index(self.group_labels, name="group"), interval)

    def compare_contrasts(self, weights: pd.DataFrame, interval: float) -> pd.DataFrame:
        """Return the check of the differences that `weights`, of shape (contrast, group), give."""
        if weights.empty:
            return self.compare_centres(interval).iloc[:0].rename_axis(index={"group": "contrast"})
        differences = weights.to_numpy() @ np.nan_to_num(self.centres)
        differences[(weights.to_numpy() != 0) @ np.isnan(self.centres)] = np.nan
        return self._tabulate(differences, weights.index.rename("contrast"), interval)

    def compare_subjects(self, ids: pd.Index, interval: float) -> pd.DataFrame:
        """Return a test of each subject's signatures together, and the one that fits worst.

        The discrepancy is the mean squared z-score. The observed study is standardised together
        with the simulated ones, so that they are exchangeable if the model holds.
        """
        study_count, _, subject_count = self.values.shape
        totals = np.zeros((study_count, subject_count))
        counts = np.zeros((study_count, subject_count))
        observed_squares = []
        predictions = []
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            for values, uses_median in zip(
                self.values.swapaxes(0, 1), self.uses_median, strict=True
            ):
                is_varying = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
                squares = (values - np.nanmean(values, axis=0)) ** 2 / np.nanvar(values, axis=0)
                squares[:, ~is_varying | np.isnan(values[0])] = np.nan
                totals += np.nan_to_num(squares)
                counts += ~np.isnan(squares)
                observed_squares.append(np.nan_to_num(squares[0]))
                predictions.append((np.nanmedian if uses_median else np.nanmean)(values[1:], 0))
            p_above = np.where(counts[0] > 0, compute_p_above(totals / counts), np.nan)
        worst_indices = np.argmax(observed_squares, axis=0)
        worst_cells = (worst_indices, np.arange(subject_count))
        worst = {
            "worst_signature": np.array([": ".join(name) for name in self.names])[worst_indices],
            "observed": self.values[0][worst_cells],
            "predicted": np.array(predictions)[worst_cells],
        }
        columns = {
            "group": pd.Categorical.from_codes(self.group_indices, self.group_labels),
            "p_above": p_above,
            "outside": p_above < round(1 - interval, 12),
        }
        return pd.DataFrame(columns, ids).join(pd.DataFrame(worst, ids)[counts[0] > 0])
