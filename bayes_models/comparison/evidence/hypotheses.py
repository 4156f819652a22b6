"""Null hypotheses that a contrast, an effect or a correlation is 0."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import ModelError
from ...hierarchy.hyperparameters import HyperparameterModel
from ...hierarchy.population import PopulationDraws
from ...hierarchy.population_moments import compute_moment
from ...models.parameters import LINKS
from ...posterior.conditions import ConditionalQuantity
from ...posterior.contrasts import (
    Factors,
    build_cells,
    build_contrast_weights,
    build_main_effect_weights,
    check_formulas,
    compute_parameter_weights,
)
from ...posterior.correlations import (
    build_correlation_table,
    compute_group_correlations,
    pool_groups,
)
from ...posterior.posterior import Posterior
from ...utils.messages import format_list, format_unknown_name
from ...utils.types import FloatArray, IndexArray
from .priors import ValuePrior, estimate_prior, make_correlation_prior, make_normal_prior

type ValueFunction = Callable[[PopulationDraws], FloatArray]

PRIOR_DRAW_COUNT = 4096
# A linear function whose prior SD is below this proportion of a group mean's is identically 0.
MIN_RELATIVE_SD = 1e-9


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """The hypothesis that a function of the hyperparameters is 0."""

    compute_values: ValueFunction
    prior: ValuePrior
    columns: list[int]  # the parameters on which the function depends
    group_indices: IndexArray  # the groups on which it depends

    def compute_features(self, population: PopulationDraws) -> FloatArray:
        """Return what describes `columns` in the groups `group_indices`, as (draw, feature)."""
        subjects = np.flatnonzero(np.isin(population.groups.group_indices, self.group_indices))
        correlation = population.correlation
        if population.correlations.by_group:
            correlation = correlation[:, self.group_indices]
        features = [
            population.compute_subject_means(subjects)[..., self.columns],
            np.log(population.values["group_spread"][:, self.group_indices][..., self.columns]),
            correlation[..., self.columns, :][..., self.columns],
            population.log_frequency[:, self.group_indices],
        ]
        return np.hstack([feature.reshape(len(population), -1) for feature in features])


class HypothesisSet(NamedTuple):
    """The rows of a table of Bayes factors. A hypothesis is None if the fit cannot test it."""

    index: pd.Index
    hypotheses: list[Hypothesis | None]
    description: str  # of the tested values, for the caption
    notes: list[str]


def list_terms(posterior: Posterior, name: str) -> list[str]:
    """Return the subject-level terms and the trial-level predictors of the parameter `name`."""
    terms = [term.name for term in posterior.effects.terms if term.parameter == name]
    free_names = [parameter.name for parameter in posterior.model.parameters]
    slopes = [x[len(name) + 1 : -1] for x in free_names if x.startswith(f"{name}[")]
    return [term for term in terms if term != "intercept"] + slopes


def infer_link(values: FloatArray) -> str:
    """Return the link whose range is the smallest that contains all `values`."""
    if np.nanmin(values) < 0:
        return "identity"
    return "logit" if np.nanmax(values) <= 1 else "log"


@dataclass(frozen=True, eq=False)
class HypothesisBuilder:
    """Constructs hypotheses about `posterior`, with the priors that its hyperpriors imply."""

    posterior: Posterior
    hyperparameter_model: HyperparameterModel
    generator: np.random.Generator

    @cached_property
    def prior_population(self) -> PopulationDraws:
        return self.hyperparameter_model.sample_prior(PRIOR_DRAW_COUNT, self.generator)

    @property
    def all_groups(self) -> IndexArray:
        return np.arange(len(self.posterior.groups.labels))

    def find_columns(self, *names: str) -> list[int]:
        """Return the indices of the free parameters on which the quantities `names` depend."""
        free_names = self.posterior.hierarchy.quantities.names
        inputs = {x for name in names for x in self.posterior.find_dependencies(name)}
        return sorted(map(free_names.index, inputs))

    def build_mean_hypothesis(self, weights: FloatArray) -> Hypothesis | None:
        """Return the hypothesis of a sum of group means, with `weights` as (group, parameter)."""
        groups = self.posterior.groups
        regression = self.posterior.hierarchy.regression
        subject_weights = (groups.members / groups.sizes) @ weights @ regression.assignment.T
        sd = np.linalg.norm(
            np.sum(subject_weights * regression.design, axis=0) * regression.prior_sd
        )
        if sd <= MIN_RELATIVE_SD * np.linalg.norm(
            weights * self.posterior.hierarchy.get_prior_values("sd")
        ):
            return None
        return Hypothesis(
            lambda population: np.tensordot(population.values["group_mean"], weights),
            make_normal_prior(float(sd)),
            np.flatnonzero(weights.any(axis=0)).tolist(),
            np.flatnonzero(weights.any(axis=1)),
        )

    def stack_weights(self, weights: Mapping[str, FloatArray]) -> FloatArray:
        """Return the parameters' `weights` by group as one array, (..., group, parameter)."""
        zeros = np.zeros_like(next(iter(weights.values())))
        names = self.posterior.hierarchy.quantities.names
        stacked = np.stack([weights.get(name, zeros) for name in names], axis=-1)
        return np.where(np.isclose(stacked, 0, atol=1e-14), 0, stacked)

    @np.errstate(all="ignore")
    def compute_medians(
        self, name: str, group_index: int, population: PopulationDraws
    ) -> FloatArray:
        """Return one group's median of a derived quantity, or its share of a component."""
        hierarchy = self.posterior.hierarchy
        if not self.posterior.find_dependencies(name):
            component_index = hierarchy.component_names.index(name.removeprefix("share_"))
            return population.values["frequency"][:, group_index, component_index]
        quantity = hierarchy.quantities.reported_quantities[name]
        members = np.flatnonzero(hierarchy.groups.group_indices == group_index)
        return compute_moment(hierarchy.quantities, quantity, population, members, "median")

    @np.errstate(all="ignore")
    def build_median_hypotheses(
        self, name: str, weight_rows: FloatArray
    ) -> tuple[list[Hypothesis | None], str]:
        """Return a hypothesis about a derived quantity's medians for each row, and their link."""
        prior_medians = np.transpose(
            [self.compute_medians(name, index, self.prior_population) for index in self.all_groups]
        )
        link = infer_link(prior_medians)
        to_link_scale = LINKS[link].to_unconstrained

        def compute_values(weights: FloatArray, population: PopulationDraws) -> FloatArray:
            indices = np.flatnonzero(weights)
            medians = [self.compute_medians(name, int(index), population) for index in indices]
            return weights[indices] @ to_link_scale(medians)

        hypotheses: list[Hypothesis | None] = []
        for weights in weight_rows:
            indices = np.flatnonzero(weights)
            prior_draws = to_link_scale(prior_medians[:, indices]) @ weights[indices]
            # A quantity that is discrete, or undefined for some parameters, has no density at 0.
            if not np.isfinite(prior_draws).all() or np.mean(prior_draws == 0) > 0.01:
                hypotheses.append(None)
                continue
            function = partial(compute_values, weights)
            prior = estimate_prior(prior_draws)
            hypotheses.append(Hypothesis(function, prior, self.find_columns(name), indices))
        return hypotheses, link

    def build_contrasts(self, name: str, between: Factors, within: Factors) -> HypothesisSet:
        """Return the hypotheses that the contrasts of the quantity `name` are 0."""
        quantity = self.posterior.get_quantity(name)
        is_parameter = quantity in self.posterior.model.parameters
        conditional = ConditionalQuantity(self.posterior, name)
        cells = build_cells(conditional, between, within, at=None)
        if columns := [
            x for x in cells.settings[0] if not is_parameter or x in conditional.covariates
        ]:
            raise ModelError(
                f"Bayes factors of {name} cannot be computed by {format_list(columns)}, which does "
                "not define the groups. Test its term in a parameter's formula, with effect=."
            )
        table, averaging_clause = build_contrast_weights(cells.groups, between, cells.within)
        weight_rows = table.to_numpy()
        parameter_weights = compute_parameter_weights(conditional, cells, weight_rows)
        notes, is_withheld = check_formulas(self.posterior, parameter_weights)
        if is_parameter:
            hypotheses = list(
                map(self.build_mean_hypothesis, self.stack_weights(parameter_weights))
            )
            description = (
                f"the difference in the mean of {name} on the link scale ({quantity.link})"
            )
        else:
            hypotheses, link = self.build_median_hypotheses(name, weight_rows)
            description = f"the difference in the median of {name} on the {link} scale"
        for row_index in np.flatnonzero(is_withheld):
            hypotheses[row_index] = None
        return HypothesisSet(
            table.index.rename(name), hypotheses, description + averaging_clause, notes
        )

    def build_effect(self, name: str, term: str) -> Hypothesis | None:
        """Return the hypothesis that `term` has no effect on the parameter `name`."""
        if (slope := f"{name}[{term}]") in self.posterior.quantities:
            group_count = len(self.all_groups)
            return self.build_mean_hypothesis(
                self.stack_weights({slope: np.full(group_count, 1 / group_count)})
            )
        regression = self.posterior.hierarchy.regression
        index = [(x.parameter, x.name) for x in self.posterior.effects.terms].index((name, term))
        sd = float(np.linalg.norm(regression.to_effects[:, index] * regression.prior_sd))
        return Hypothesis(
            lambda population: population.values["effect"][:, index],
            make_normal_prior(sd),
            self.find_columns(name),
            self.all_groups,
        )

    def build_effects(self, name: str, effect: str | None) -> HypothesisSet:
        """Return a hypothesis for each term of `name` that `effect` selects; None selects all."""
        link = self.posterior.get_quantity(name).link
        terms = list_terms(self.posterior, name)
        if not terms:
            raise ModelError(
                f"{name} has no formula with a term to test. Fit with effects= for a free "
                "parameter, as in effects={'omega': 'age'}."
            )
        selected_terms = [
            term
            for term in terms
            if effect in (None, term) or (term.startswith(f"{effect}: ") and " × " not in term)
        ]
        if not selected_terms:
            raise ModelError(f"effect=: {format_unknown_name(f'term of {name}', effect, terms)}")
        index = pd.MultiIndex.from_product([[name], selected_terms], names=["parameter", "term"])
        hypotheses = [self.build_effect(name, term) for term in selected_terms]
        description = f"the term's effect on {name}, on the link scale ({link})"
        return HypothesisSet(index, hypotheses, description, [])

    def build_correlation(self, pair: Sequence[str], control: str | Sequence[str]) -> HypothesisSet:
        """Return the hypothesis that `pair` is uncorrelated, given the quantities `control`.

        If each group has its own correlation, there is one for each group and for each contrast.
        """
        posterior = self.posterior
        table = build_correlation_table(posterior, pair, control, 0.95)
        index = table.index
        controls = [control] if isinstance(control, str) else list(control)
        names = {*pair, *controls}
        blocks = [block for block in posterior.model.correlated if names <= set(block)]
        if not blocks and set(self.find_columns(pair[0])) & set(self.find_columns(pair[1])):
            raise ModelError(
                f"{pair[0]} and {pair[1]} depend on a common parameter, so they correlate by "
                "definition. Test quantities that have no parameter in common."
            )

        def build_hypothesis(weights: FloatArray | None) -> Hypothesis:
            def compute_values(population: PopulationDraws) -> FloatArray:
                substitute = copy(posterior)
                vars(substitute)["population"] = population  # This sets the cached property.
                correlations = compute_group_correlations(substitute, pair, controls)
                if weights is None:
                    return np.arctanh(pool_groups(posterior, correlations))
                return np.arctanh(correlations) @ weights

            if blocks and (weights is None or np.count_nonzero(weights) == 1):
                prior = make_correlation_prior(len(blocks[0]) - len(controls))
            else:
                prior = estimate_prior(compute_values(self.prior_population))
            groups = self.all_groups if weights is None else np.flatnonzero(weights)
            return Hypothesis(compute_values, prior, self.find_columns(*names), groups)

        weight_rows: list[FloatArray | None] = [None]
        if posterior.population.correlations.by_group:
            contrast_weights = build_main_effect_weights(posterior.groups).weights.to_numpy()
            weight_rows = [*np.eye(len(self.all_groups)), *contrast_weights]
            index = pd.MultiIndex.from_tuples([*index, *table.contrasts.index], names=index.names)
        hypotheses: list[Hypothesis | None] = list(map(build_hypothesis, weight_rows))
        description = "the correlation"
        if controls:
            description += f" at constant {format_list(controls)}"
        return HypothesisSet(index, hypotheses, f"{description}, as Fisher's z", [])
