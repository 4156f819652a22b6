"""A fit's draws, data and metadata. Saving preserves everything but the compiled model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from ..data.dataset import Data
from ..data.groups import Groups
from ..data.joint import JointData
from ..errors import ModelError
from ..hierarchy.correlations import Correlations
from ..hierarchy.design.effects import Effects
from ..hierarchy.population import VARIABLES, PopulationDraws
from ..hierarchy.spec import Hierarchy
from ..hierarchy.subject_parameters import SubjectParameters
from ..models.parameters import LINKS, Parameter
from ..sampling.diagnostics import (
    EXHAUSTED_REMEDY,
    MAX_SUBJECT_R_HAT,
    PYMC_REMEDY,
    SHORT_RUN_REMEDY,
    Diagnostics,
)
from ..utils.messages import format_unknown_name
from ..utils.types import FloatArray, IndexArray
from .intervals import PointEstimates, compute_point_estimates, is_indicator
from .metadata import ModelMetadata, SamplingMetadata

# A subject has no estimates under a mixture component with a lower posterior probability.
MIN_COMPONENT_PROBABILITY = 0.05
# This variable of `internals` marks an extended PyMC model. Saved fits store the name.
EXTENSION_FLAG = "is_extended"
SCALES = {
    "median": "the population's median (its typical person), on the natural scale",
    "mean": "the population's mean, on the natural scale",
    "link": "the population's mean on the link scale",
}


@dataclass(frozen=True, eq=False)
class Posterior:
    """Posterior draws, with accessors by quantity, group and subject."""

    idata: xr.DataTree
    data: JointData
    groups: Groups
    effects: Effects
    model: ModelMetadata
    sampling: SamplingMetadata
    internals: xr.Dataset  # subject-level R-hat, model fingerprint, hyperparameter positions
    attached_hierarchy: Hierarchy | None  # None if a user-defined model was not passed to `load`

    @property
    def hierarchy(self) -> Hierarchy:
        if self.attached_hierarchy is None:
            raise ModelError(
                f"This needs the code of the model and of its task, which a saved fit does not "
                f"hold. Open it with bm.load(path, model={self.model.constructor_repr})."
            )
        return self.attached_hierarchy

    @property
    def is_extended(self) -> bool:
        """Whether the draws also depend on terms that the user added to the PyMC model."""
        return EXTENSION_FLAG in self.internals

    def validate_unextended(self) -> None:
        """Raise a ModelError unless `hierarchy` describes the whole density that was sampled."""
        if self.is_extended:
            raise ModelError(
                "This needs the whole likelihood, and the fit has terms that were added in PyMC. "
                "Use a fit from bm.fit."
            )

    @property
    def quantities(self) -> dict[str, Parameter]:
        return {
            quantity.name: quantity for quantity in (*self.model.parameters, *self.model.derived)
        }

    @cached_property
    def diagnostics(self) -> Diagnostics:
        diverging = self.idata["sample_stats"]["diverging"].to_numpy()
        remedy = EXHAUSTED_REMEDY
        if self.sampling.sampler == "pymc":
            remedy = PYMC_REMEDY
        elif self.sampling.requested_options["draws"] or self.sampling.is_interrupted:
            remedy = SHORT_RUN_REMEDY
        return Diagnostics.from_draws(self.idata["posterior"].to_dataset(), diverging, remedy)

    @property
    def is_subject_unconverged(self) -> pd.Series:
        """Whether each subject has a parameter whose R-hat exceeds the threshold."""
        max_r_hat = self.internals["r_hat"].max("parameter").to_numpy()
        return pd.Series(max_r_hat > MAX_SUBJECT_R_HAT, self.data.subjects.index)

    @cached_property
    def range_checked_estimates(self) -> dict[str, pd.Series]:
        """The subjects' estimates of each parameter that has a plausibility limit."""
        return {
            parameter.name: self.get_subject_estimates(parameter.name)
            for parameter in self.model.parameters
            if parameter.alarming is not None or parameter.implausible is not None
        }

    def get_task_data(self, name: str) -> Data:
        """Return the data of the task to which the quantity `name` belongs."""
        if self.data.is_joint:
            return self.data.parts[self.model.owners[name]]
        return self.data.first_part

    def get_stacked_draws(self, name: str) -> np.ndarray:
        """Return the draws of the variable `name`, with the chains concatenated."""
        values = self.idata["posterior"][name].to_numpy()
        return values.reshape(-1, *values.shape[2:])

    def select_thinned_indices(self, draw_count: int) -> IndexArray:
        """Return the indices of at most `draw_count` evenly spaced draws."""
        if draw_count < 2:
            raise ValueError(f"draws must be at least 2; got {draw_count}.")
        total_count = len(self.get_stacked_draws("group_mean"))
        return np.linspace(0, total_count - 1, min(draw_count, total_count)).astype(int)

    @cached_property
    def population(self) -> PopulationDraws:
        values = {
            name: self.get_stacked_draws(name)
            for name in VARIABLES
            if name in self.idata["posterior"]
        }
        names = [quantity.name for quantity in self.model.parameters]
        by_group = "correlation" in values and values["correlation"].ndim == 3
        correlations = Correlations(self.model.correlated, names, by_group)
        return PopulationDraws(values, self.groups, self.effects, correlations)

    @cached_property
    def subject_parameters(self) -> SubjectParameters:
        """The unconstrained parameters and the components, with leading axes (draw, subject)."""
        values = self.get_stacked_draws("person")
        if "person_strategy" in self.idata["posterior"]:
            return SubjectParameters(values, self.get_stacked_draws("person_strategy"))
        return SubjectParameters.from_single_component(values)

    def find_dependencies(self, name: str) -> list[str]:
        """Return the free parameters on which the quantity `name` depends."""
        return self.model.dependencies.get(name, [self.get_quantity(name).name])

    def compute_relative_ess(self, values: FloatArray) -> float:
        """Return the ESS of `values`, which has one element per draw, divided by its size."""
        with np.errstate(all="ignore"):
            ess = array_stats.ess(
                values.reshape(self.idata["posterior"].sizes["chain"], -1), method="mean"
            )
        return float(np.nan_to_num(np.clip(ess / values.size, 0.001, 1), nan=1))

    def make_generator(self, seed: int | None = None) -> np.random.Generator:
        """Return a generator with `seed`, or with the fit's seed so that results are repeatable."""
        return np.random.default_rng(self.sampling.seed if seed is None else seed)

    def get_quantity(self, name: str) -> Parameter:
        if name in self.model.fixed:
            raise ModelError(
                f"{name} is fixed in {self.model.constructor_repr}, so it has no posterior."
            )
        if name not in self.quantities:
            raise ModelError(format_unknown_name("parameter", name, self.quantities))
        return self.quantities[name]

    def get_group_draws(self, name: str, scale: str) -> xr.DataArray:
        """Return draws of `name` on `scale`, of shape (chain, draw, group).

        A derived quantity has no link, so its "link" scale is its mean.
        """
        is_parameter = self.get_quantity(name) in self.model.parameters
        if scale not in SCALES:
            raise ValueError(format_unknown_name("scale", scale, SCALES))
        posterior = self.idata["posterior"]
        if scale == "link" and is_parameter:
            return posterior["group_mean"].sel(parameter=name, drop=True).rename(name)
        variable = "population_median" if scale == "median" else "population_mean"
        return posterior[variable].sel(quantity=name, drop=True).rename(name)

    def get_subject_estimates(self, name: str) -> pd.Series:
        """Return each subject's point estimate of a quantity."""
        return pd.Series(self.estimate_subject_points(name).point, self.data.subjects.index)

    def get_applicable_subject_draws(self, name: str) -> xr.DataArray:
        """Return the subjects' draws, with NaN where a subject uses another mixture component."""
        draws = self.get_subject_draws(name)
        owner = self.model.owners.get(name)
        posterior = self.idata["posterior"]
        if owner and "strategy" in posterior.coords:
            is_selected = posterior["person_strategy"] == list(posterior["strategy"]).index(owner)
            draws = draws.where(
                is_selected & (is_selected.mean(["chain", "draw"]) >= MIN_COMPONENT_PROBABILITY)
            )
        return draws

    def estimate_subject_points(self, name: str) -> PointEstimates:
        """Return point estimates; NaN for a subject without the quantity's task or component."""
        draws = self.get_applicable_subject_draws(name)
        ids = self.data.subjects.index
        has_task = ids.isin(self.get_task_data(name).subjects.index)
        means = np.where(has_task, draws.mean(["chain", "draw"]), np.nan)
        values = draws.to_numpy().reshape(-1, len(ids))
        if is_indicator(values):
            return PointEstimates(means, np.zeros(len(ids), dtype=bool))
        return compute_point_estimates(values, means=means)

    def get_subject_draws(self, name: str) -> xr.DataArray:
        """Return constrained draws of `name`, of shape (chain, draw, subject)."""
        quantity = self.get_quantity(name)
        posterior = self.idata["posterior"]
        if quantity in self.model.derived:
            return posterior["person_derived"].sel(derived=name, drop=True).rename(name)
        unconstrained = posterior["person"].sel(parameter=name, drop=True)
        return LINKS[quantity.link].to_constrained(unconstrained).rename(name)


def compute_fingerprint(hierarchy: Hierarchy, probes: SubjectParameters) -> FloatArray:
    """Return each subject's log-likelihood at `probes`, of shape (probe, subject).

    Unlike a hash of the code, it does not change with the Python version or with a comment.
    """
    log_likelihood = np.empty(probes.component.shape)
    for index, component in enumerate(hierarchy.components):
        is_selected = probes.component == index
        _, subject_indices = np.nonzero(is_selected)
        log_likelihood[is_selected] = component.compute_log_likelihood(
            probes.values[is_selected, component.columns], subject_indices
        )
    return log_likelihood
