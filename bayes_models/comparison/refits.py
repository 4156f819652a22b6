"""Refits and marginal likelihoods of one posterior, cached so that all contrasts share them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..errors import DataError, ModelError
from ..hierarchy.variants import list_variants
from ..numerics.moment_matching import estimate_elpd
from ..numerics.psis import compute_psis_weights
from ..posterior.assembly import refit_posterior
from ..posterior.posterior import Posterior
from ..utils.messages import format_unknown_name
from ..utils.parallel import map_numeric_in_threads
from ..utils.types import FloatArray, IndexArray
from .high_pareto_k import refit_ignoring_subject
from .loo import MIN_DRAWS
from .marginal import compute_marginal_likelihood

AS_FITTED = "as fitted"


class LeaveOneOut(NamedTuple):
    """Importance weights that remove each subject from a posterior."""

    draw_indices: IndexArray  # (draw,)
    weights: FloatArray  # (subject, draw)
    pareto_k: FloatArray  # (subject,)
    elpd: FloatArray  # (subject,)


def compute_leave_one_out(posterior: Posterior, max_draw_count: int) -> LeaveOneOut:
    """Compute PSIS weights and ELPDs by subject, from at most `max_draw_count` thinned draws."""
    posterior.validate_unextended()
    draw_indices = posterior.select_thinned_indices(max_draw_count)
    if len(draw_indices) < MIN_DRAWS:
        raise DataError(f"This needs at least {MIN_DRAWS} draws; the fit has {len(draw_indices)}.")
    population = posterior.population[draw_indices]

    def integrate_subject(index: int) -> FloatArray:
        return compute_marginal_likelihood(posterior, population, index, None).log_likelihood

    subject_indices = list(range(len(posterior.data.subjects)))
    log_likelihood = np.array(map_numeric_in_threads(integrate_subject, subject_indices))
    weights, pareto_k = compute_psis_weights(log_likelihood)
    elpd = estimate_elpd(weights, log_likelihood, relative_ess=1)["elpd"]
    return LeaveOneOut(draw_indices, weights, pareto_k, elpd)


@dataclass(frozen=True, eq=False)
class Refits:
    """The variants of `posterior`, each of which is sampled at its first use."""

    posterior: Posterior
    _variants: dict[str, Posterior] = field(default_factory=dict)
    _without_subject: dict[int, Posterior] = field(default_factory=dict)
    _leave_one_out: dict[tuple[str, int], LeaveOneOut] = field(default_factory=dict)

    def validate_label(self, label: str) -> None:
        """Raise a ModelError unless `label` names a variant."""
        if label not in (labels := list(list_variants(self.posterior.hierarchy))):
            raise ModelError(format_unknown_name("variant", label, labels))

    def fit_variant(self, label: str) -> Posterior:
        """Return the posterior of the variant `label`; raise a ModelError if it does not apply."""
        if label == AS_FITTED:
            return self.posterior
        if label not in self._variants:
            self.validate_label(label)
            hierarchy = list_variants(self.posterior.hierarchy)[label]()
            self._variants[label] = refit_posterior(self.posterior, hierarchy, f"Variant ({label})")
        return self._variants[label]

    def fit_without_subject(self, subject_index: int) -> Posterior:
        """Return the posterior that ignores the trials of the subject at `subject_index`."""
        if subject_index not in self._without_subject:
            self._without_subject[subject_index] = refit_ignoring_subject(
                self.posterior, subject_index
            )
        return self._without_subject[subject_index]

    def get_leave_one_out(self, label: str, max_draw_count: int) -> LeaveOneOut:
        """Return the result of `compute_leave_one_out` for the variant `label`."""
        if (key := (label, max_draw_count)) not in self._leave_one_out:
            self._leave_one_out[key] = compute_leave_one_out(
                self.fit_variant(label), max_draw_count
            )
        return self._leave_one_out[key]
