"""Random-effects model selection (Stephan et al., 2009; Rigoux et al., 2014)."""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from scipy import integrate, stats
from scipy.special import digamma, expit, gammaln, logsumexp, softmax

from ..data.groups import ALL_SUBJECTS_LABEL
from ..errors import DataError
from ..posterior.summaries import format_interval_name
from ..table import Table
from ..utils.messages import format_list
from ..utils.notes import make_caption
from ..utils.types import FloatArray

PRIOR_COUNT = 1.0
MAX_ITERATIONS = 100_000
COUNT_TOLERANCE = 1e-10


class SelectionTable(Table):
    """The frequency of each model among all subjects and in each group.

    Attributes
    ----------
    by_person : Table
        Each subject's posterior probability of each model, with all groups pooled.
    differences : Table
        For each pair of groups, the probability that their frequencies are equal.
    """

    by_person: Table
    differences: Table


def compute_log_beta(counts: FloatArray) -> float:
    """Return the log of the multivariate beta function of `counts`."""
    return gammaln(counts).sum() - gammaln(counts.sum())


@dataclass(frozen=True, eq=False)
class DirichletPosterior:
    """The variational posterior of the model frequencies."""

    counts: FloatArray  # Dirichlet concentrations, (model,)
    responsibilities: FloatArray  # (subject, model)
    free_energy: float
    omnibus_risk: float  # posterior probability that all frequencies are equal

    @classmethod
    def from_evidence(cls, log_evidence: FloatArray) -> Self:
        """Fit the posterior to `log_evidence`, of shape (subject, model)."""
        subject_count, model_count = log_evidence.shape
        log_evidence = log_evidence - log_evidence.max(axis=1, keepdims=True)
        prior_counts = np.full(model_count, PRIOR_COUNT)
        counts = prior_counts
        for _ in range(MAX_ITERATIONS):
            expected_log_frequency = digamma(counts) - digamma(counts.sum())
            responsibilities = softmax(log_evidence + expected_log_frequency, axis=1)
            previous_counts = counts
            counts = prior_counts + responsibilities.sum(axis=0)
            if np.abs(counts - previous_counts).max() < COUNT_TOLERANCE:
                break
        free_energy = logsumexp(log_evidence + expected_log_frequency, axis=1).sum()
        free_energy -= (counts - prior_counts) @ expected_log_frequency
        free_energy += compute_log_beta(counts) - compute_log_beta(prior_counts)
        null_evidence = logsumexp(log_evidence, axis=1).sum() - subject_count * np.log(model_count)
        return cls(counts, responsibilities, free_energy, expit(null_evidence - free_energy))

    def compute_exceedance(self, model_index: int) -> float:
        """Return the probability that the model at `model_index` has the highest frequency."""
        model_gamma = stats.gamma(self.counts[model_index])
        other_gammas = stats.gamma(np.delete(self.counts, model_index))
        return integrate.quad(
            lambda value: model_gamma.pdf(value) * other_gammas.cdf(value).prod(),
            *model_gamma.interval(1 - 1e-12),
        )[0]

    def build_table(self, model_names: pd.Index, interval: float) -> pd.DataFrame:
        """Return one row per model, with a central interval of probability `interval`."""
        marginal = stats.beta(self.counts, self.counts.sum() - self.counts)
        lower, upper = marginal.interval(interval)
        model_count = len(model_names)
        exceedance = np.array([self.compute_exceedance(index) for index in range(model_count)])
        columns = {
            "frequency": marginal.mean(),
            "lower": lower,
            "upper": upper,
            "exceedance": exceedance,
            "protected": (1 - self.omnibus_risk) * exceedance + self.omnibus_risk / model_count,
            "omnibus_risk": self.omnibus_risk,
            "count": self.counts,
        }
        return pd.DataFrame(columns, model_names)


def validate_selection(
    log_evidence: pd.DataFrame, groups: pd.Series | None, interval: float
) -> None:
    """Raise unless the arguments of `run_selection` are complete and in range."""
    if log_evidence.shape[1] < 2:
        raise ValueError(f"fits must have two or more models; got {log_evidence.shape[1]}.")
    if not 0 < interval < 1:
        raise ValueError(f"interval must be between 0 and 1; got {interval}.")
    invalid_ids = log_evidence.index[~np.isfinite(log_evidence.to_numpy(float)).all(axis=1)]
    if len(invalid_ids):
        raise DataError(
            f"The log evidence of {format_list(invalid_ids)} is not finite for every model."
        )
    if groups is not None:
        missing_ids = log_evidence.index[groups.reindex(log_evidence.index).isna()]
        if len(missing_ids):
            raise DataError(f"group= has no value for {format_list(missing_ids)}.")


def run_selection(
    log_evidence: pd.DataFrame, groups: pd.Series | None, interval: float, notes: list[str]
) -> SelectionTable:
    """Estimate model frequencies from `log_evidence`, of shape (subject, model)."""
    validate_selection(log_evidence, groups, interval)
    by_group = {} if groups is None else dict(iter(log_evidence.groupby(groups, observed=True)))
    posteriors = {
        label: DirichletPosterior.from_evidence(group_evidence.to_numpy(float))
        for label, group_evidence in ({ALL_SUBJECTS_LABEL: log_evidence} | by_group).items()
    }
    equality_probabilities = {}
    for first, second in combinations(by_group, 2):
        pooled = DirichletPosterior.from_evidence(np.vstack([by_group[first], by_group[second]]))
        separate_free_energy = posteriors[first].free_energy + posteriors[second].free_energy
        log_odds = pooled.free_energy - separate_free_energy
        equality_probabilities[f"{first} and {second}"] = expit(log_odds)
    tables = {
        label: posterior.build_table(log_evidence.columns, interval)
        for label, posterior in posteriors.items()
    }
    equality_notes = [
        f"P({pair} share their frequencies) = {probability:.3g}."
        for pair, probability in equality_probabilities.items()
    ]
    brief = f"The share of people who follow each model, with a {format_interval_name(interval)}."
    caption = make_caption(
        f"{brief} exceedance is the probability that it is the commonest; protected allows for "
        "the omnibus risk that all are equally common.",
        brief,
    )
    result = SelectionTable(pd.concat(tables, names=["group", "model"]))
    by_subject = Table(
        posteriors[ALL_SUBJECTS_LABEL].responsibilities, log_evidence.index, log_evidence.columns
    )
    differences = Table({"p_same": pd.Series(equality_probabilities, dtype=float)})
    return result.add_notes(*notes, *equality_notes, caption).attach_attributes(
        by_person=by_subject.add_notes(*notes), differences=differences.add_notes(*notes)
    )
