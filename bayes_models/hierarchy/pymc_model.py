"""The translation of a `Hierarchy` to PyMC: its hyperpriors, and its non-centred model.

Every number is a run-time input and the parameters are stacked, so that one small compiled graph
serves any data and any priors. Saved fits store the unconstrained hyperparameters, so the order and
the transforms of the free variables are part of the file format.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ..errors import ModelError
from ..kernel.ops.likelihood import build_log_likelihood
from ..utils.types import IndexArray
from .coordinates import build_coordinates
from .correlations import Correlations
from .design.regression import Regression
from .likelihood import MixtureComponent
from .spec import SPREAD_VARIATION, Hierarchy

GROUP_DIMS = ("group", "parameter")
SUBJECT_DIMS = ("subject", "parameter")
SUBJECT_OFFSETS = "person_score"

# An attribute of the model would be pickled for each of PyMC's worker processes.
_hierarchies: WeakKeyDictionary[pm.Model, Hierarchy] = WeakKeyDictionary()


class Hyperparameters(NamedTuple):
    """The tensors on which the subjects' prior depends."""

    means: TensorVariable  # (group, parameter), or (subject, parameter) with regression terms
    sds: TensorVariable  # (group, parameter)
    cholesky: TensorVariable | None  # of any correlations; with `by_group`, one for each group
    frequency: TensorVariable | None  # (group, component), for a mixture


def create_empty_model(hierarchy: Hierarchy) -> pm.Model:
    """Return a model with the coordinates of `hierarchy`, and no variables."""
    # With model=None it is not nested in a model whose context the caller has entered.
    return pm.Model(coords=build_coordinates(hierarchy), check_bounds=False, model=None)


def add_means(hierarchy: Hierarchy) -> TensorVariable:
    """Add the prior of the means, and return them by group or, with formulas, by subject."""
    if not hierarchy.effects.terms:
        prior_mean = pm.Data("prior_mean", hierarchy.get_prior_values("mean"), dims="parameter")
        prior_sd = pm.Data("prior_sd", hierarchy.get_prior_values("sd"), dims="parameter")
        return pm.Normal("group_mean", prior_mean, prior_sd, dims=GROUP_DIMS)
    regression = hierarchy.regression
    pm.modelcontext(None).add_coord("coefficient", range(len(regression.prior_mean)))
    inputs = Regression(
        design=pm.Data("design", regression.design),
        assignment=pm.Data("owner", regression.assignment),
        prior_mean=pm.Data("prior_mean", regression.prior_mean),
        prior_sd=pm.Data("prior_sd", regression.prior_sd),
        to_effects=pm.Data("to_effects", regression.to_effects),
    )
    coefficients = pm.Normal("regression", inputs.prior_mean, inputs.prior_sd, dims="coefficient")
    means = inputs.compute_means(coefficients)
    averaging = pm.Data("averaging", (hierarchy.groups.members / hierarchy.groups.sizes).T)
    pm.Deterministic("group_mean", averaging @ means, dims=GROUP_DIMS)
    pm.Deterministic("effect", coefficients @ inputs.to_effects, dims="term")
    return means


def add_sds(hierarchy: Hierarchy) -> TensorVariable:
    """Add the prior of the between-subject SDs, and return them by group."""
    prior_scale = pm.Data("prior_spread", hierarchy.get_prior_values("spread"), dims="parameter")
    pooled_sds = pm.HalfNormal("pooled_spread", prior_scale, dims="parameter")
    offsets = pm.Normal("spread_offset", dims=GROUP_DIMS)
    # Centred offsets are not confounded with the pooled SD. Numba compiles this weighted sum
    # several seconds faster than a mean.
    group_count = len(hierarchy.groups.labels)
    centring = pm.Data("centring", SPREAD_VARIATION * (np.eye(group_count) - 1 / group_count))
    ratios = pt.exp((centring[..., None] * offsets).sum(axis=1))
    return pm.Deterministic("group_spread", pooled_sds * ratios, dims=GROUP_DIMS)


def add_correlations(correlations: Correlations) -> TensorVariable:
    """Add the LKJ prior of each set in `correlations`, and return the joint Cholesky factor.

    It is built from partial correlations (Lewandowski, Kurowicka & Joe, 2009), so that any number
    of sets share one small graph. `pm.LKJCorr` would need a variable for each set.
    """
    shape = pm.Data("lkj_shape", correlations.beta_shapes)
    rows = pm.Data("pair_0", correlations.pair_indices[0])
    columns = pm.Data("pair_1", correlations.pair_indices[1])
    identity = pm.Data("identity", np.eye(len(correlations.names)))
    dims = correlations.dims
    partial_correlations = 2 * pm.Beta("partial_correlation", shape, shape, dims=dims) - 1
    zeros = pt.zeros_like(identity)
    if correlations.by_group:
        zeros = pt.zeros((partial_correlations.shape[0], *identity.shape))
    matrix = zeros[..., rows, columns].set(partial_correlations)
    log_residuals = pt.log1p(-(matrix**2))
    cholesky = (matrix + identity) * pt.exp((log_residuals.cumsum(axis=-1) - log_residuals) / 2)
    products = cholesky[..., rows, :] * cholesky[..., columns, :]
    pm.Deterministic("correlation", products.sum(axis=-1), dims=dims)
    return cholesky


def add_hyperpriors(hierarchy: Hierarchy) -> Hyperparameters:
    """Add the population-level variables of `hierarchy` to the current model."""
    means = add_means(hierarchy)
    sds = add_sds(hierarchy)
    cholesky = add_correlations(hierarchy.correlations) if hierarchy.correlations.pairs else None
    frequency = None
    if hierarchy.is_mixture:
        concentration = np.ones(len(hierarchy.components))
        frequency = pm.Dirichlet("frequency", concentration, dims=("group", "strategy"))
    return Hyperparameters(means, sds, cholesky, frequency)


def add_subject_offsets() -> TensorVariable:
    """Add a standard normal variable for each subject and parameter to the current model."""
    return pm.Normal(SUBJECT_OFFSETS, dims=SUBJECT_DIMS)


def build_component_log_likelihood(
    component: MixtureComponent, unconstrained: TensorVariable, subject_indices: IndexArray
) -> TensorVariable:
    """Return the log-likelihood of each row of `unconstrained`, for the given `subject_indices`."""
    addends = []
    for index, term in enumerate(component.terms):
        parameters = unconstrained if len(component.terms) == 1 else unconstrained[:, term.columns]
        row_indices = term.row_indices[subject_indices]
        evaluator = term.bound_model.evaluator
        has_task = row_indices >= 0
        if term.is_constant:
            no_parameters = np.empty((len(subject_indices), 0))
            values = component.compute_log_likelihood(no_parameters, subject_indices)
            return pm.Data("constant_log_likelihood", values)
        if has_task.all():
            addends.append(build_log_likelihood(evaluator, term.rows, parameters, row_indices))
            continue
        present = pm.Data(f"runs_{component.columns.start}_{index}", np.flatnonzero(has_task))
        values = build_log_likelihood(
            evaluator, term.rows, parameters[present], row_indices[has_task]
        )
        addends.append(pt.zeros(unconstrained.shape[0])[present].set(values))
    return sum(addends[1:], addends[0])


def build_log_frequency(
    frequency: TensorVariable, component_index: int, group_indices: IndexArray
) -> TensorVariable:
    """Return the log `frequency` of one component in each of `group_indices`."""
    groups = pm.Data(f"strategy_groups_{component_index}", group_indices)
    return pt.log(frequency)[groups, component_index]


def build_pymc_model(hierarchy: Hierarchy) -> pm.Model:
    """Return the non-centred model of `hierarchy`, with any mixture components summed out."""
    group_indices = hierarchy.groups.group_indices
    all_subjects = np.arange(len(group_indices))
    with create_empty_model(hierarchy) as model:
        means, sds, cholesky, frequency = add_hyperpriors(hierarchy)
        group = pm.Data("group_index", group_indices, dims="subject")
        offsets = add_subject_offsets()
        if cholesky is not None and hierarchy.correlations.by_group:
            offsets = (cholesky[group] * offsets[:, None]).sum(axis=-1)
        elif cholesky is not None:
            offsets = offsets @ cholesky.T
        deviations = sds[group] * offsets
        subject_means = means if hierarchy.effects.terms else means[group]
        parameters = pm.Deterministic("person", subject_means + deviations, dims=SUBJECT_DIMS)
        terms = []
        for index, component in enumerate(hierarchy.components):
            columns = component.columns if hierarchy.is_mixture else slice(None)
            term = build_component_log_likelihood(component, parameters[:, columns], all_subjects)
            if frequency is not None:
                term += build_log_frequency(frequency, index, group_indices)
            terms.append(term)
        likelihood = pt.logsumexp(pt.stack(terms), axis=0) if hierarchy.is_mixture else terms[0]
        # With an observed variable, az.loo would compute a conditional LOO that is invalid here.
        pm.Potential("likelihood", likelihood, dims="subject")
    _hierarchies[model] = hierarchy
    return model


def find_hierarchy(model: pm.Model) -> Hierarchy:
    """Return the hierarchy from which `build_pymc_model` made `model`."""
    if not isinstance(model, pm.Model) or model not in _hierarchies:
        raise ModelError(
            "pymc_model must be the object that bm.build or fit.pymc_model returned in this "
            "process, not a copy of it. Add variables inside `with pymc_model:`."
        )
    return _hierarchies[model]
