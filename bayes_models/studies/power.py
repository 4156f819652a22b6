"""Power and precision of the hierarchical fit, and of per-subject fits with a classical test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from ..classical.point_estimates import fit_each
from ..data.groups import GroupColumns, find_groups
from ..errors import DataError, ModelError
from ..hierarchy.builder import Priors
from ..hierarchy.spec import Hierarchy
from ..models.parameter_set import qualify_names
from ..posterior.contrasts import Factors, build_contrast_weights
from ..posterior.correlations import compute_partial_correlation
from ..posterior.posterior import Posterior
from ..simulation.design import Design
from ..table import Table
from ..utils.messages import format_unknown_name
from ..utils.notes import make_caption
from ..utils.types import FloatArray
from .parameter_recovery import compare_with_truth
from .replicate import ReplicateFitter, StudyCondition
from .runner import StudyOptions, run_study
from .scenario import Scenario, SimulatedDataset, TaskSpecs, build_scenario_from_spec

HIERARCHICAL_METHOD = "hierarchical"
TWO_STAGE_METHOD = "per-person fits"
SIZE_COLUMNS = ["people", "trials"]
# The name by which `correlation=` refers to a covariate that is measured without error.
COVARIATE_NAME = "score"


def resize_design(
    design: Design,
    subjects: int | Mapping[str, int] | pd.DataFrame | None,
    trial_count: int | None,
    group: GroupColumns,
) -> Design:
    """Return `design` with `subjects` and `trial_count`, where they are not None.

    An integer `subjects` is the size of each group, whose rows are repeated cyclically.
    """
    if isinstance(subjects, int | np.integer):
        if subjects < 2:
            raise DataError(f"people= must list group sizes of at least 2; got {subjects}.")
        subject_table = design.subjects()
        membership = find_groups(subject_table, group).members.T
        row_indices = [np.resize(np.flatnonzero(is_member), subjects) for is_member in membership]
        subjects = subject_table.iloc[np.concatenate(row_indices)].reset_index(drop=True)
    return replace(
        design,
        people=design.people if subjects is None else subjects,
        trials=design.trials if trial_count is None else trial_count,
    )


def fit_subjects_independently(hierarchy: Hierarchy, name: str) -> pd.Series:
    """Return each subject's maximum-likelihood estimate of `name`, or NaN if there is none."""
    label, local_name = next(
        (label, local_name)
        for label, names in qualify_names(hierarchy.bound_models).items()
        for local_name, qualified_name in names.items()
        if qualified_name == name
    )
    table = fit_each(hierarchy.bound_models[label].model, hierarchy.data.parts[label])
    return pd.Series(table[local_name]).reindex(hierarchy.data.subjects.index)


def run_welch_test(
    group_statistics: pd.DataFrame, weights: FloatArray, interval: float
) -> pd.DataFrame:
    """Return a Welch-Satterthwaite interval for each contrast of the groups' means.

    `group_statistics` has the columns mean, variance and count. `weights` is (contrast, group).
    """
    means, variances, counts = group_statistics.to_numpy().T
    variance_terms = weights**2 * variances / counts
    variance = variance_terms.sum(axis=1)
    degrees_of_freedom = variance**2 / (variance_terms**2 / (counts - 1)).sum(axis=1)
    half_width = stats.t.ppf((1 + interval) / 2, degrees_of_freedom) * np.sqrt(variance)
    estimate = weights @ means
    return pd.DataFrame(
        {"estimate": estimate, "lower": estimate - half_width, "upper": estimate + half_width}
    )


@dataclass(frozen=True)
class ContrastEffect:
    """A difference between groups in `parameter`. The manifest stores the field names."""

    parameter: str
    scale: str
    between: Factors

    @property
    def description(self) -> str:
        return (
            f"the difference in {self.parameter} ({self.scale}); per-person fits are followed by "
            "Welch's t-test of the groups' means"
        )

    def build_scenario(self, sources: TaskSpecs, group: GroupColumns, priors: Priors) -> Scenario:
        """Return the scenario of `sources`, after validating `between` against its groups."""
        scenario = build_scenario_from_spec(sources, group, priors=priors)
        build_contrast_weights(scenario.hierarchy.groups, self.between, None)
        return scenario

    def analyze_dataset(
        self, interval: float, dataset: SimulatedDataset, fitter: ReplicateFitter
    ) -> pd.DataFrame:
        """Return one row of estimates from `dataset` for each contrast and method."""
        hierarchy = dataset.hierarchy
        posterior = fitter.fit_hierarchy(hierarchy)
        weight_table, _ = build_contrast_weights(hierarchy.groups, self.between, None)
        weights = weight_table.to_numpy()
        draws = np.concatenate(posterior.get_group_draws(self.parameter, self.scale).to_numpy())
        column = list(posterior.quantities).index(self.parameter)
        if self.scale == "link" and column < len(hierarchy.parameters):
            truth = dataset.population.values["group_mean"][0, :, column]
        elif self.scale == "median":
            truth = dataset.compute_group_values("median")[:, column]
        else:
            truth = dataset.compute_group_values("mean")[:, column]
        table = compare_with_truth(draws @ weights.T, weights @ truth, interval)
        tables = [table.assign(effect=weight_table.index, method=HIERARCHICAL_METHOD)]
        # A mixture cannot be fitted to a single subject.
        if len(hierarchy.components) == 1:
            estimates = fit_subjects_independently(hierarchy, self.parameter)
            by_group = estimates.groupby(hierarchy.groups.group_indices)
            table = run_welch_test(by_group.agg(["mean", "var", "count"]), weights, interval)
            table["truth"] = weights @ dataset.compute_group_values("mean")[:, column]
            tables.append(table.assign(effect=weight_table.index, method=TWO_STAGE_METHOD))
        return pd.concat(tables)


def estimate_subject_values(hierarchy: Hierarchy, name: str) -> pd.Series:
    """Return the covariate `name`, or the maximum-likelihood estimates of the parameter `name`.

    A parameter with a log link is log-transformed, as is conventional for discount rates.
    """
    links = {parameter.name: parameter.link for parameter in hierarchy.parameters}
    if name not in links:
        return hierarchy.data.subjects[name]
    estimates = fit_subjects_independently(hierarchy, name)
    return np.log(estimates) if links[name] == "log" else estimates


@dataclass(frozen=True)
class CorrelationEffect:
    """A within-group correlation of a free parameter with another one, or with a covariate.

    The manifest stores the field names.
    """

    first: str
    second: str
    size: float

    def __post_init__(self) -> None:
        if self.first == self.second:
            raise ValueError(f"correlation= needs two different names; got {self.first!r} twice.")
        if not -1 < self.size < 1:
            raise ValueError(f"correlation= needs a size between -1 and 1; got {self.size}.")

    @property
    def description(self) -> str:
        return "the correlation within groups; per-person fits are followed by Pearson's test"

    def build_scenario(self, sources: TaskSpecs, group: GroupColumns, priors: Priors) -> Scenario:
        """Return the scenario of `sources`, with the correlation added to its population."""
        uncorrelated = build_scenario_from_spec(sources, group, priors=priors)
        free_names = uncorrelated.hierarchy.quantities.names
        population = uncorrelated.populations
        assert population is not None
        pair = [self.first, self.second]
        for name, allowed_names in zip(
            pair, [free_names, [*free_names, COVARIATE_NAME]], strict=True
        ):
            if name not in allowed_names:
                message = format_unknown_name("free parameter", name, allowed_names)
                raise ModelError(f"correlation=: {message}")
        for name in pair:
            if name in free_names:
                group_sds = population.values["group_spread"][..., free_names.index(name)]
                if not group_sds.all():
                    raise ModelError(f"correlation= needs an SD above 0 for {name} in population.")
        if self.second not in free_names:
            return self.build_covariate_scenario(sources, uncorrelated, priors)
        hierarchy = build_scenario_from_spec(
            sources, group, priors=priors, correlated=pair
        ).hierarchy
        values = {**population.values, "correlation": np.array([[self.size]])}
        return Scenario(hierarchy, hierarchy.make_population(values))

    def build_covariate_scenario(
        self, sources: TaskSpecs, uncorrelated: Scenario, priors: Priors
    ) -> Scenario:
        """Return `uncorrelated` with a covariate on which the parameter `first` is regressed.

        Within each group, the covariate is a permutation of normal quantiles with an SD of 1.
        """
        groups = uncorrelated.hierarchy.groups
        subject_ids = uncorrelated.hierarchy.data.subjects.index
        covariate = np.zeros(len(subject_ids))
        for is_member in groups.members.T == 1:
            group_size = is_member.sum()
            quantiles = stats.norm.ppf(np.arange(0.5, group_size) / group_size)
            covariate[is_member] = np.random.default_rng(0).permutation(stats.zscore(quantiles))
        covariate_column = {COVARIATE_NAME: pd.Series(covariate, subject_ids)}
        extended_sources = {}
        for label, (model, design, population_spec) in sources.items():
            assert isinstance(design, Design)
            extended_design = replace(design, people=design.subjects().assign(**covariate_column))
            extended_sources[label] = (model, extended_design, population_spec)
        group_terms = " * ".join(f"C(`{name}`)" for name in groups.columns)
        formula = f"{group_terms} + {COVARIATE_NAME}" if group_terms else COVARIATE_NAME
        hierarchy = build_scenario_from_spec(
            extended_sources, groups.columns, priors=priors, effects={self.first: formula}
        ).hierarchy

        assert uncorrelated.populations is not None
        values = {name: array.copy() for name, array in uncorrelated.populations.values.items()}
        column = hierarchy.quantities.names.index(self.first)
        group_means = values["group_mean"][0, :, column]
        group_sds = values["group_spread"][0, :, column]
        if np.ptp(group_sds) > 0:
            raise ModelError(
                f"For a correlation with {COVARIATE_NAME!r}, population must give {self.first} the "
                f"same SD in every group; got {group_sds.tolist()}."
            )
        subject_means = group_means[groups.group_indices] + self.size * group_sds[0] * covariate
        values["effect"] = np.linalg.lstsq(hierarchy.effects.design, subject_means)[0][None]
        values["group_spread"][0, :, column] *= np.sqrt(1 - self.size**2)
        return Scenario(hierarchy, hierarchy.make_population(values))

    def compute_correlation_draws(self, posterior: Posterior) -> FloatArray:
        """Return the posterior draws of the correlation, with shape (draw,)."""
        if self.second in posterior.quantities:
            return compute_partial_correlation(posterior, [self.first, self.second], [])
        term_index = [term.name for term in posterior.effects.terms].index(COVARIATE_NAME)
        slope = posterior.get_stacked_draws("effect")[:, term_index, None]
        column = list(posterior.quantities).index(self.first)
        residual_sd = posterior.get_stacked_draws("group_spread")[..., column]
        return np.average(slope / np.hypot(slope, residual_sd), 1, posterior.groups.sizes)

    def run_pearson_test(self, hierarchy: Hierarchy, interval: float) -> pd.DataFrame:
        """Return the correlation of the per-subject estimates, centred within groups."""
        columns = [estimate_subject_values(hierarchy, name) for name in (self.first, self.second)]
        pair = pd.concat(columns, axis=1)
        pair = (pair - pair.groupby(hierarchy.groups.group_indices).transform("mean")).dropna()
        result = stats.pearsonr(*pair.to_numpy().T)
        lower, upper = result.confidence_interval(interval)
        row = {"truth": self.size, "estimate": result.statistic, "lower": lower, "upper": upper}
        return pd.DataFrame([row])

    def analyze_dataset(
        self, interval: float, dataset: SimulatedDataset, fitter: ReplicateFitter
    ) -> pd.DataFrame:
        """Return one row of estimates from `dataset` for each method."""
        hierarchy = dataset.hierarchy
        draws = self.compute_correlation_draws(fitter.fit_hierarchy(hierarchy))
        table = compare_with_truth(draws[:, None], np.array([self.size]), interval)
        tables = [table.assign(method=HIERARCHICAL_METHOD)]
        if len(hierarchy.components) == 1:
            table = self.run_pearson_test(hierarchy, interval)
            tables.append(table.assign(method=TWO_STAGE_METHOD))
        return pd.concat(tables).assign(effect=f"{self.first} with {self.second}")


def summarize_power(estimates: pd.DataFrame) -> dict[str, float]:
    """Summarise the `estimates` of one effect, method and design, over all replicates."""
    truth = estimates["truth"].mean()
    is_positive = estimates["lower"] > 0
    is_negative = estimates["upper"] < 0
    if np.isclose(truth, 0, atol=1e-12):
        is_detected = is_positive | is_negative
    else:
        is_detected = is_positive if truth > 0 else is_negative
    binomial_test = stats.binomtest(int(is_detected.sum()), len(estimates))
    wilson_interval = binomial_test.proportion_ci(method="wilson")
    width = estimates["upper"] - estimates["lower"]
    return {
        "power": is_detected.mean(),
        "mcse": np.sqrt(is_detected.var(ddof=0) / len(estimates)),
        "lower": wilson_interval.low,
        "upper": wilson_interval.high,
        "truth": truth,
        "estimate": estimates["estimate"].mean(),
        "width": width.mean(),
        "width_mcse": width.sem(),
        "coverage": estimates["truth"].between(estimates["lower"], estimates["upper"]).mean(),
    }


def get_design_size(hierarchy: Hierarchy) -> dict[str, int]:
    """Return the number of subjects and the maximum number of trials per subject."""
    trial_count = max(np.diff(block.data.rows.starts).max() for block in hierarchy.task_blocks)
    return dict(zip(SIZE_COLUMNS, [len(hierarchy.data.subjects), int(trial_count)], strict=True))


def build_power_table(
    effect: ContrastEffect | CorrelationEffect,
    variants: list[TaskSpecs],
    group: GroupColumns,
    priors: Priors,
    interval: float,
    options: StudyOptions,
) -> Table:
    """Run a power study of `effect`, with one condition for each design in `variants`."""
    analyze_dataset = partial(effect.analyze_dataset, interval)
    conditions: list[StudyCondition] = []
    for sources in variants:
        scenario = effect.build_scenario(sources, group, priors)
        size = get_design_size(scenario.hierarchy)
        if any(condition.label == size for condition in conditions):
            raise DataError(
                f"people= and trials= give two designs with {size['people']} subjects and "
                f"{size['trials']} trials. Remove one."
            )
        conditions.append(StudyCondition(size, scenario, analyze_dataset))
    results = run_study("power", conditions, vars(effect) | {"interval": interval}, options)

    index_names = ["effect", "method", *SIZE_COLUMNS]
    summaries = {
        key: summarize_power(estimates)
        for key, estimates in results.estimates.groupby(index_names, sort=False)
    }
    table = pd.DataFrame.from_dict(summaries, orient="index").rename_axis(index_names)
    status_counts = results.count_statuses(SIZE_COLUMNS).drop(columns="converged")
    table = table.join(status_counts).reorder_levels(index_names)
    # Rows are ordered by effect and then by method, each in order of first appearance.
    codes = [pd.factorize(table.index.get_level_values(name))[0] for name in ("method", "effect")]
    brief = f"Power for {effect.description}."
    caption = make_caption(
        f"{brief} power is the share of studies whose {100 * interval:g}% interval excludes 0, on "
        "the true side if there is one; lower and upper are its 95% Wilson interval. width is the "
        "mean width of the studies' intervals. people counts all groups.",
        brief,
    )
    return results.build_result_table(table.iloc[np.lexsort(codes)], caption)
