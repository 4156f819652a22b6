"""Plain-value records of a fit's model and sampling, which suffice for all summaries."""

from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

from .. import models
from ..errors import ModelError
from ..hierarchy.coordinates import get_component_quantities
from ..hierarchy.spec import Hierarchy
from ..models.base import Model
from ..models.options import resolve_options
from ..models.parameter_set import qualify_names
from ..models.parameters import Parameter
from ..utils.messages import format_list, format_unknown_name
from ..utils.types import Json

# Saved fits store these values. Only fits of earlier versions have the last two samplers, restarts
# or extensions.
type SamplerName = Literal["ensemble", "pymc", "nuts", "hmc_gibbs"]


class Restart(NamedTuple):
    """A new run at `target_accept`, after a run with `divergence_count` divergences."""

    target_accept: float
    divergence_count: int


class Extension(NamedTuple):
    """A continuation of the run `run_index` to `draw_count` draws per chain."""

    run_index: int  # equals the number of earlier restarts
    draw_count: int


@dataclass(frozen=True)
class ModelMetadata:
    """The description of a fitted model, without its code."""

    constructor_repr: str
    model_configs: dict[str, Json]  # the configuration of each task's model, by task label
    fixed: dict[str, float]
    citation: str
    remarks: list[str]
    parameters: tuple[Parameter, ...]  # the free parameters, with the effective priors
    derived: tuple[Parameter, ...]
    dependencies: dict[str, list[str]]  # the free parameters on which each derived quantity depends
    correlated: list[list[str]]
    owners: dict[str, str]  # each quantity's task in a joint fit, or its component in a mixture


@dataclass(frozen=True)
class SamplingMetadata:
    """The record of how a fit was sampled."""

    sampler: SamplerName
    metropolis_parameters: tuple[str, ...]
    seed: int
    tune: int
    target_accept: float  # of the run whose draws were kept
    seconds: float
    is_interrupted: bool
    restarts: tuple[Restart, ...]
    extensions: tuple[Extension, ...]
    versions: dict[str, str]
    requested_options: Json  # the fields of the `SamplerOptions`, for refits


def to_model_config(model: Model) -> Json:
    """Return the class name and settings of `model`, and whether all of its code is built in."""
    model_class = type(model)
    components = {name: to_model_config(x) for name, x in model.strategies.items()}
    is_built_in = getattr(models, model_class.__name__, None) is model_class
    return {
        "name": model_class.__name__,
        "built_in": is_built_in and all(config["built_in"] for config in components.values()),
        "settings": {"models": components} if components else model.settings,
    }


def from_model_config(config: Json) -> Model:
    """Construct the built-in model that `config` describes."""
    name = config["name"]
    settings = config["settings"]
    if name not in models.__all__:
        raise ModelError(format_unknown_name("built-in model", name, models.__all__))
    model_class = getattr(models, name)
    if model_class is models.Mixture:
        components = settings["models"]
        return model_class(
            models={label: from_model_config(components[label]) for label in components}
        )
    if unknown_names := settings.keys() - {field.name for field in fields(model_class)}:
        raise ModelError(f"{name} has no setting {format_list(sorted(unknown_names))}.")
    return model_class(**settings)


def find_owners(hierarchy: Hierarchy) -> dict[str, str]:
    """Return each quantity's task in a joint fit, or its component in a mixture."""
    members = hierarchy.task_blocks[0].bound_model.members
    names_by_owner = qualify_names(hierarchy.bound_models if hierarchy.data.is_joint else members)
    return {name: owner for owner, names in names_by_owner.items() for name in names.values()}


def describe_model(hierarchy: Hierarchy) -> ModelMetadata:
    """Return the metadata of the models of `hierarchy`."""
    quantities = hierarchy.quantities
    bound_models = hierarchy.bound_models
    derived = [
        Parameter(x.name, meaning=x.meaning, symbol=x.symbol, unit=x.unit, headline=x.headline)
        for x in quantities.reported_derived
    ]
    inputs = {
        quantity.name: [quantities.names[i] for i in quantities.find_dependencies(quantity)]
        for quantity in quantities.reported_derived
    }
    for component, name in get_component_quantities(hierarchy).items():
        derived.append(Parameter(name, meaning=f"share of people using {component}", headline=True))
        inputs[name] = []
    options = [
        resolve_options(component.model)
        for bound_model in bound_models.values()
        for component in bound_model.components
    ]
    fixed_names = {name for x in options for name in x.fixed}
    remarks = [remark for x in bound_models.values() for remark in x.model.remarks(x.task)]
    remarks += dict.fromkeys(sentence for x in options for sentence in x.describe_options())
    return ModelMetadata(
        constructor_repr=" with ".join(x.model.constructor_repr for x in bound_models.values()),
        model_configs={label: to_model_config(x.model) for label, x in bound_models.items()},
        fixed={
            name: value
            for name, value in quantities.fixed_values.items()
            if name.rpartition(".")[2] in fixed_names
        },
        citation=" ".join(dict.fromkeys(x.model.citation for x in bound_models.values())),
        remarks=remarks,
        parameters=hierarchy.parameters,
        derived=tuple(derived),
        dependencies=inputs,
        correlated=[list(names) for names in hierarchy.correlations.sets],
        owners=find_owners(hierarchy),
    )
