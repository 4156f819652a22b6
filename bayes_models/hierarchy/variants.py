"""Variants of a hierarchy, each of which changes one assumption of the model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ..data.dataset import Data
from ..errors import ModelError
from ..models.base import Model
from ..models.guessing import Guessing
from ..models.mixture import Mixture
from ..models.options import add_lapses
from ..models.parameter_set import concatenate_parameter_sets
from ..models.parameters import Prior
from .binding import resolve_parameters
from .builder import apply_priors, build_correlations, build_joint_hierarchy
from .correlations import Correlations, merge_overlapping_sets
from .spec import Hierarchy

# A builder raises a ModelError that gives the reason if its variant does not apply.
type VariantBuilder = Callable[[], Hierarchy]

PRIOR_SCALE_FACTOR = 2
LAPSES = "lapses"
GUESSERS = "guessers"
CORRELATED = "correlated"
WIDER_PRIORS = "wider priors"
NARROWER_PRIORS = "narrower priors"
WITHOUT_FLAGGED = "without flagged"
VARIANT_DESCRIPTIONS = {
    LAPSES: "each person makes a share of their choices at random",
    GUESSERS: "some people make all of their choices at random",
    CORRELATED: "all parameters may correlate across people",
    WIDER_PRIORS: f"the scale of every mean's and spread's prior is multiplied by "
    f"{PRIOR_SCALE_FACTOR}",
    NARROWER_PRIORS: f"the scale of every mean's and spread's prior is divided by "
    f"{PRIOR_SCALE_FACTOR}",
    WITHOUT_FLAGGED: "the people whom data.quality() flags are left out",
}


def get_models(hierarchy: Hierarchy) -> dict[str, Model]:
    """Return the model of each task of `hierarchy`, by task label."""
    return {label: bound_model.model for label, bound_model in hierarchy.bound_models.items()}


def find_prior_overrides(hierarchy: Hierarchy) -> dict[str, Prior]:
    """Return the fields of each parameter's prior that differ from the model's default."""
    defaults = concatenate_parameter_sets(hierarchy.bound_models).free
    return {
        parameter.name: Prior(
            **{
                name: value
                for name, value in vars(parameter.prior).items()
                if value != getattr(default.prior, name)
            }
        )
        for parameter, default in zip(hierarchy.parameters, defaults, strict=True)
    }


def rebuild_hierarchy(
    hierarchy: Hierarchy, models: Mapping[str, Model], parts: Mapping[str, Data]
) -> Hierarchy:
    """Return a hierarchy like `hierarchy`, of `models` and `parts`, both by task label.

    A parameter that keeps its name also keeps its prior overrides, formula and correlations.
    """
    free_names = concatenate_parameter_sets(
        {
            label: resolve_parameters(models[label], part.task, part.rows, part.subjects.index)
            for label, part in parts.items()
        }
    ).names
    formulas = {name: x for name, x in hierarchy.effects.formulas.items() if name in free_names}
    pairs = {label: (models[label], part) for label, part in parts.items()}
    variant = build_joint_hierarchy(pairs, hierarchy.groups.columns, effects=formulas)
    names = variant.quantities.names
    priors = {name: x for name, x in find_prior_overrides(hierarchy).items() if name in names}
    retained_sets = [set(correlated) & set(names) for correlated in hierarchy.correlations.sets]
    sets = merge_overlapping_sets([*retained_sets, *variant.correlations.sets], names)
    return replace(
        variant,
        quantities=apply_priors(variant.quantities, priors),
        correlations=Correlations(sets, names, hierarchy.correlations.by_group and bool(sets)),
    )


def replace_models(hierarchy: Hierarchy, replacements: Mapping[str, Model]) -> Hierarchy:
    """Return `hierarchy` with the models `replacements`, by task label."""
    models = get_models(hierarchy) | dict(replacements)
    return rebuild_hierarchy(hierarchy, models, hierarchy.data.parts)


def add_lapse_rates(hierarchy: Hierarchy) -> Hierarchy:
    """Return `hierarchy` with a lapse rate in each model that can take one."""
    replacements = {}
    reasons = []
    for block in hierarchy.task_blocks:
        model = block.bound_model.model
        try:
            with_lapses = add_lapses(model)
            resolve_parameters(with_lapses, block.data.task, block.data.rows, ())
        except ModelError as error:
            reasons.append(str(error))
            continue
        if with_lapses == model:
            reasons.append(f"{model.constructor_repr} already allows for lapses.")
        else:
            replacements[block.label] = with_lapses
    if not replacements:
        raise ModelError(" ".join(reasons))
    return replace_models(hierarchy, replacements)


def add_guessers(hierarchy: Hierarchy) -> Hierarchy:
    """Return `hierarchy` with `Guessing` as a further mixture component."""
    label, model = next(iter(get_models(hierarchy).items()))
    components = model.strategies or {type(model).__name__: model}
    if any(isinstance(component, Guessing) for component in components.values()):
        raise ModelError("The mixture already includes Guessing.")
    mixture = Mixture(models=components | {"Guessing": Guessing()})
    return replace_models(hierarchy, {label: mixture})


def correlate_parameters(hierarchy: Hierarchy) -> Hierarchy:
    """Return `hierarchy` with correlations between all parameters."""
    if len(hierarchy.parameters) == 1:
        raise ModelError("The model has one parameter.")
    correlations = build_correlations(True, hierarchy.bound_models, hierarchy.effects)
    if len(correlations.pairs) == len(hierarchy.correlations.pairs):
        raise ModelError("The fit already has every correlation.")
    return replace(hierarchy, correlations=replace(hierarchy.correlations, sets=correlations.sets))


def scale_priors(hierarchy: Hierarchy, factor: float) -> Hierarchy:
    """Return `hierarchy` with the `sd` and `spread` of every prior multiplied by `factor`."""
    priors = {
        x.name: Prior(sd=factor * x.prior.sd, spread=factor * x.prior.spread)
        for x in hierarchy.parameters
    }
    return replace(hierarchy, quantities=apply_priors(hierarchy.quantities, priors))


def exclude_flagged_subjects(hierarchy: Hierarchy) -> Hierarchy:
    """Return `hierarchy` without the subjects that have a quality flag in any task."""
    is_flagged = np.zeros(len(hierarchy.data.subjects), dtype=bool)
    for block in hierarchy.task_blocks:
        is_flagged[block.subject_indices] |= (block.data.quality()["flags"] != "").to_numpy()
    if not is_flagged.any():
        raise ModelError("data.quality() flags nobody.")
    retained_counts = ~is_flagged @ hierarchy.groups.members
    if retained_counts.min() < 2:
        label = hierarchy.groups.labels[retained_counts.argmin()]
        raise ModelError(f"Fewer than 2 people of the group {label!r} have no flag.")
    flagged = pd.DataFrame({"reason": "quality flag"}, hierarchy.data.subjects.index[is_flagged])
    parts = {
        label: part.without(flagged[flagged.index.isin(part.subjects.index)])
        for label, part in hierarchy.data.parts.items()
    }
    return rebuild_hierarchy(hierarchy, get_models(hierarchy), parts)


def list_alternatives(hierarchy: Hierarchy) -> dict[str, VariantBuilder]:
    """Return a builder for each entry of each model's `alternatives`, by label."""
    builders: dict[str, VariantBuilder] = {}
    for task_label, model in get_models(hierarchy).items():
        for label, alternative in model.alternatives.items():
            qualified_label = f"{task_label}: {label}" if hierarchy.data.is_joint else label
            builders[qualified_label] = partial(
                replace_models, hierarchy, {task_label: alternative}
            )
    return builders


def list_variants(hierarchy: Hierarchy) -> dict[str, VariantBuilder]:
    """Return a builder for each standard variant and each alternative of `hierarchy`, by label."""
    return {
        LAPSES: partial(add_lapse_rates, hierarchy),
        GUESSERS: partial(add_guessers, hierarchy),
        CORRELATED: partial(correlate_parameters, hierarchy),
        WIDER_PRIORS: partial(scale_priors, hierarchy, PRIOR_SCALE_FACTOR),
        NARROWER_PRIORS: partial(scale_priors, hierarchy, 1 / PRIOR_SCALE_FACTOR),
        WITHOUT_FLAGGED: partial(exclude_flagged_subjects, hierarchy),
        **list_alternatives(hierarchy),
    }
