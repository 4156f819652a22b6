"""A parameter or derived quantity at given values of the predictors in its formulas."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from ..errors import DataError, ModelError
from ..hierarchy.design.between_subject import SubjectDesign
from ..hierarchy.design.effects import FormulaDesign, expand_formula
from ..hierarchy.design.formula import find_level
from ..hierarchy.design.within_subject import ColumnValues, Predictor
from ..hierarchy.population import PopulationDraws
from ..hierarchy.population_moments import Statistic, compute_moment
from ..hierarchy.slopes import ShiftedParameterSet
from ..models.parameter_set import ParameterSet
from ..utils.messages import format_list, format_unknown_name
from ..utils.types import BoolArray, FloatArray, IndexArray
from .covariances import compute_covariances, integrate_covariances
from .posterior import Posterior

type At = Mapping[str, object] | None

_designs: WeakKeyDictionary[Posterior, dict[str, FormulaDesign]] = WeakKeyDictionary()


def get_formula_designs(posterior: Posterior) -> dict[str, FormulaDesign]:
    """Return the design of each formula, parsed again to recover its centres and spline knots."""
    if posterior not in _designs:
        _designs[posterior] = {
            name: expand_formula(
                formula, name, posterior.get_task_data(name), posterior.data, posterior.groups
            )
            for name, formula in posterior.effects.formulas.items()
        }
    return _designs[posterior]


def collect_trial_predictors(designs: Iterable[FormulaDesign]) -> dict[str, Predictor]:
    """Return the trial-level columns of `designs` by name."""
    columns = (column for design in designs for column in design.slopes)
    return {name: x for column in columns for name, x in column.predictors.items()}


def format_value(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def describe_default(name: str, predictor: Predictor) -> str:
    """Return the value at which a trial-level `predictor` is held unless one is given."""
    if predictor.levels:
        return f"{name} averaged equally over its levels on the link scale"
    if predictor.is_transformed:
        return f"{name} averaged over the trials on the link scale"
    return f"{name} at its mean, {predictor.values.mean():.4g}"


def list_settings(predictors: Mapping[str, Predictor], values: ColumnValues) -> list[str]:
    """Return a clause on each of `values`, and on each of the other trial-level `predictors`."""
    return [
        *(f"{name} = {format_value(value)}" for name, value in values.items()),
        *(describe_default(name, x) for name, x in predictors.items() if name not in values),
    ]


def describe_fit_settings(posterior: Posterior, at: At = None) -> list[str]:
    """Return a sentence on the values of the predictors in a table of several quantities."""
    designs = get_formula_designs(posterior).values() if posterior.effects.slopes else ()
    values = {name: x for name, x in (at or {}).items() if not pd.api.types.is_list_like(x)}
    clauses = list_settings(collect_trial_predictors(designs), values)
    return (
        [f"Unless its row says otherwise, a value is for {'; '.join(clauses)}."] if clauses else []
    )


@dataclass(frozen=True, eq=False)
class ConditionalQuantity:
    """The quantity `name`, which can be evaluated at a setting: a value for some predictors.

    Subjects keep their own values of the other covariates. Each other trial-level predictor has
    the centred value 0, at which a parameter is defined.
    """

    posterior: Posterior
    name: str

    @property
    def is_conditional(self) -> bool:
        """Whether this is a slope or a level's value, whose name already sets a predictor."""
        return "[" in self.name

    @cached_property
    def designs(self) -> dict[str, FormulaDesign]:
        """The design of each parameter that the quantity reads, or whose slope it is."""
        stems = {name.partition("[")[0] for name in self.posterior.find_dependencies(self.name)}
        return {name: x for name, x in get_formula_designs(self.posterior).items() if name in stems}

    @cached_property
    def regressions(self) -> dict[str, SubjectDesign]:
        """The regression of each parameter or slope that can affect the quantity."""
        inputs = self.posterior.find_dependencies(self.name)
        return {
            name + suffix: regression
            for name, design in self.designs.items()
            for suffix, regression in design.regressions.items()
            if name + suffix in inputs or not self.is_conditional
        }

    @cached_property
    def covariates(self) -> dict[str, Predictor]:
        """The subject-level predictors by name, except for the factors that define the groups."""
        covariates = {}
        for regression in self.regressions.values():
            for alias in regression.frame:
                name = regression.parsed.aliases[alias].column
                levels = regression.levels.get(alias, [])
                if not (levels and name in self.posterior.groups.columns):
                    covariates[name] = Predictor(self.posterior.data.subjects[name], levels)
        return covariates

    @cached_property
    def predictors(self) -> dict[str, Predictor]:
        """The subject-level and trial-level columns that a setting may have."""
        designs = () if self.is_conditional else self.designs.values()
        return self.covariates | collect_trial_predictors(designs)

    def get_predictor(self, column: str, keyword: str) -> Predictor:
        """Return the predictor `column`, or raise an error for the argument `keyword`."""
        if column in self.predictors:
            return self.predictors[column]
        if column in collect_trial_predictors(self.designs.values()):
            raise ModelError(
                f"{keyword} cannot set {column} for {self.name}, whose name already refers to a "
                f"predictor. Ask for {self.name.partition('[')[0]} instead."
            )
        message = format_unknown_name("predictor", column, self.predictors or ["none"])
        raise ModelError(f"{keyword} must be in the formulas behind {self.name}: {message}")

    def resolve_column_values(self, column: str, values: object, keyword: str) -> list[object]:
        """Return one or more `values` of `column` as its level labels or as floats in its range."""
        predictor = self.get_predictor(column, keyword)
        items = list(values) if pd.api.types.is_list_like(values) else [values]  # type: ignore[call-overload]
        if not items:
            raise DataError(f"{keyword} needs at least one value of {column}.")
        if levels := predictor.levels:
            return [levels[find_level(item, levels, column)] for item in items]
        numbers = pd.to_numeric(pd.Series(items), errors="coerce").astype(float)
        lower = predictor.values.min()
        upper = predictor.values.max()
        if (is_invalid := ~numbers.between(lower, upper)).any():
            raise DataError(
                f"{keyword} must be in the observed range. {column} runs from {lower:g} to "
                f"{upper:g}, so not to {format_list(pd.Series(items)[is_invalid])}."
            )
        return list(numbers)

    def resolve_values(self, at: At) -> dict[str, list[object]]:
        """Return the distinct, validated values of each column in the argument `at`."""
        if not isinstance(at, Mapping | None):
            raise TypeError(f'at must map columns to values, as in {{"dose": 2}}; got {at!r:.60}.')
        if names := [name for name in at or {} if name in self.posterior.groups.columns]:
            raise DataError(f"at= cannot set {format_list(names)}, which defines the groups.")
        return {
            column: list(dict.fromkeys(self.resolve_column_values(column, values, "at=")))
            for column, values in (at or {}).items()
        }

    def list_levels(self, column: str) -> list[object]:
        """Return the levels of `column`, which is not a group column."""
        if column not in self.predictors | collect_trial_predictors(self.designs.values()):
            names = [*self.posterior.groups.columns, *self.predictors] or ["none"]
            message = format_unknown_name("group column", column, names)
            raise DataError(f"{message} A condition must be in the formulas behind {self.name}.")
        if not (levels := self.get_predictor(column, "This call").levels):
            raise DataError(
                f"{column} is a number. Give its values, as in at={{{column!r}: [...]}}."
            )
        return list(levels)

    def compute_codes(self, setting: ColumnValues) -> dict[str, dict[str, float]]:
        """Return the non-zero predictor of each slope at `setting`, by parameter."""
        return {
            name: {x.slope.name: code for x in design.slopes if (code := x.evaluate_at(setting))}
            for name, design in (self.designs if setting else {}).items()
        }

    def select_subjects(self, setting: ColumnValues) -> BoolArray:
        """Return a mask of the subjects who have a value of each covariate in `setting`."""
        names = [name for name in setting if name in self.covariates]
        return self.posterior.data.subjects[names].notna().all(axis=1).to_numpy()

    def _shift_quantities(self, setting: ColumnValues) -> ShiftedParameterSet:
        model = self.posterior.model
        # A parameter needs no code of the model, which a loaded fit may lack.
        quantities = ParameterSet(model.parameters, (), {})
        if self.name not in quantities.names:
            quantities = self.posterior.hierarchy.quantities
        return ShiftedParameterSet.from_codes(quantities, self.compute_codes(setting))

    def _set_covariates(self, setting: ColumnValues, draws: IndexArray | slice) -> PopulationDraws:
        """Return the `draws` of the population in which all subjects have `setting`."""
        population = self.posterior.population[draws]
        if not setting.keys() & self.covariates.keys():
            return population
        effects = population.effects
        groups = population.groups
        design = effects.design.copy()
        means = population.values["group_mean"].copy()
        for name, regression in self.regressions.items():
            indices = effects.get_term_indices(name)
            design[:, indices] = regression.evaluate_at(setting)
            group_design = design[:, indices].T @ (groups.members / groups.sizes)
            column = population.correlations.names.index(name)
            means[..., column] = population.values["effect"][:, indices] @ group_design
        values = {**population.values, "group_mean": means}
        return replace(population, values=values, effects=replace(effects, design=design))

    def compute_moments(
        self,
        setting: ColumnValues,
        masks: Iterable[BoolArray],
        statistic: Statistic,
        draws: IndexArray | slice = slice(None),
    ) -> FloatArray:
        """Return the `statistic` of the subjects in each of `masks`, of shape (draw, mask)."""
        quantities = self._shift_quantities(setting)
        quantity = quantities.reported_quantities[self.name]
        population = self._set_covariates(setting, draws)
        return np.transpose(
            [
                compute_moment(quantities, quantity, population, np.flatnonzero(mask), statistic)
                for mask in masks
            ]
        )

    def compute_group_draws(self, setting: ColumnValues, scale: str) -> FloatArray:
        """Return draws on `scale`, which may be "spread", of shape (draw, group)."""
        posterior = self.posterior
        if not setting:
            if scale == "spread":
                return np.sqrt(compute_covariances(posterior, [self.name])[..., 0, 0])
            return np.concatenate(posterior.get_group_draws(self.name, scale).to_numpy())
        if (is_missing := ~self.select_subjects(setting)).any():
            labels = posterior.groups.by_subject[is_missing].unique()
            raise DataError(
                f"at= sets a covariate that people in {format_list(labels)} lack, so they have no "
                "value there. Use predict(), which leaves them out."
            )
        names = posterior.population.correlations.names
        is_parameter = self.name in names
        if scale == "median" or scale == "mean" or (scale == "link" and not is_parameter):
            statistic: Statistic = "median" if scale == "median" else "mean"
            return self.compute_moments(setting, posterior.groups.members.T == 1, statistic)
        population = self._set_covariates(setting, slice(None))
        if not is_parameter:
            quantities = self._shift_quantities(setting)
            return np.sqrt(integrate_covariances(population, quantities, [self.name])[..., 0, 0])
        # On the link scale, a parameter is linear in its slopes.
        codes = {self.name: 1.0} | self.compute_codes(setting).get(self.name, {})
        columns = [names.index(name) for name in codes]
        weights = np.array(list(codes.values()))
        if scale == "link":
            return population.values["group_mean"][..., columns] @ weights
        return np.linalg.norm(weights @ population.compute_cholesky(columns), axis=-1)

    def describe_settings(self, setting: ColumnValues, varied: Collection[str]) -> list[str]:
        """Return a sentence on the predictors that are not `varied`, if there are any."""
        is_slope = self.is_conditional and self.name in self.posterior.population.correlations.names
        designs = self.designs.values() if self.posterior.effects.slopes and not is_slope else ()
        predictors = {
            name: predictor
            for name, predictor in collect_trial_predictors(designs).items()
            if name not in varied and f"[{name} = " not in self.name
        }
        clauses = list_settings(predictors, {x: setting[x] for x in setting if x not in varied})
        return [f"It is for {'; '.join(clauses)}."] if clauses else []
