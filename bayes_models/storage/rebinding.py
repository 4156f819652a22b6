"""Binding of tasks and models to a loaded fit, verified against its saved log-likelihoods."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import ClassVar, cast

import numpy as np

from .. import tasks
from ..errors import DataError, DataWarning, ModelError
from ..hierarchy.binding import bind_model
from ..hierarchy.spec import Hierarchy
from ..hierarchy.subject_parameters import SubjectParameters
from ..models.base import Model
from ..models.parameter_set import concatenate_parameter_sets
from ..posterior.metadata import from_model_config
from ..posterior.posterior import Posterior, compute_fingerprint
from ..tasks.base import Task
from ..utils.messages import format_list
from ..utils.types import Json
from .values import decode_value, encode_value, has_unsaved_value

# A subject's log-likelihood varies between CPUs with vector width and fused multiply-add.
FINGERPRINT_TOLERANCE = {"rtol": 1e-8, "atol": 1e-6}
COMPONENT_FINGERPRINT = "component_fingerprint"

# A joint fit takes a mapping by task label, and any other fit takes one value.
type ByLabel[T] = T | Mapping[str, T] | None


class PlaceholderTask(Task):
    """A placeholder for a user-defined task, whose code a saved fit does not hold."""

    record: ClassVar[Json]

    @property
    def outcomes(self) -> list[str]:
        return self.record["outcomes"]

    def __reduce__(self) -> tuple:
        return create_placeholder_task, (self.record,)


@dataclass(frozen=True, eq=False)
class OutdatedPosterior(Posterior):
    """The draws of a built-in model that this version no longer reproduces."""

    reason: str = ""

    @property
    def hierarchy(self) -> Hierarchy:
        raise ModelError(self.reason)


def create_placeholder_task(record: Json) -> Task:
    return type("PlaceholderTask", (PlaceholderTask,), {"name": record["name"], "record": record})()


def encode_task(task: Task) -> Json:
    if isinstance(task, PlaceholderTask):
        return task.record
    return {
        "name": task.name,
        "built_in": tasks.BUILT_IN_TASKS.get(task.name) is type(task),
        "settings": encode_value(task.settings),
        "outcomes": task.outcomes,
    }


def instantiate_class[T](user_class: type[T], settings: Json, keyword: str) -> T:
    if unsaved_names := [name for name, value in settings.items() if has_unsaved_value(value)]:
        raise ModelError(
            f"A saved fit cannot hold the setting {format_list(unsaved_names)} of "
            f"{user_class.__name__}. Pass an instance: {keyword}={user_class.__name__}(...)."
        )
    return user_class(**settings)


def decode_task(
    record: Json, user_model: Model | None, user_task: Task | type[Task] | None
) -> Task:
    """Return the built-in or user-defined task of `record`, or a placeholder without its code."""
    settings = decode_value(record["settings"])
    if record["built_in"]:
        return tasks.BUILT_IN_TASKS[record["name"]](**settings)
    candidates = [user_task] if user_task else list(user_model.tasks if user_model else [])
    for candidate in candidates:
        if getattr(candidate, "name", None) != record["name"]:
            continue
        if isinstance(candidate, type):
            return instantiate_class(candidate, settings, "task")
        return candidate
    if user_task is not None:
        raise ModelError(f"This fit is of the {record['name']} task, not of {user_task}.")
    return create_placeholder_task(record)


def index_by_label[T](argument: ByLabel[T], labels: list[str], keyword: str) -> dict[str, T]:
    """Return the `argument` of `load` named `keyword` as a dictionary by task label."""
    if argument is None:
        return {}
    if len(labels) == 1:
        return {labels[0]: cast(T, argument)}
    if not isinstance(argument, Mapping) or argument.keys() - labels:
        raise ModelError(
            f"This is a joint fit: give {keyword}= as a dictionary by {format_list(labels)}; "
            f"got {argument!r}."
        )
    return dict(argument)


def create_user_models(
    argument: ByLabel[Model | type[Model]], model_configs: Mapping[str, Json]
) -> dict[str, Model]:
    """Return the models in `load`'s `model` by task label. A class gets the saved settings."""
    models: dict[str, Model | type[Model]] = index_by_label(argument, list(model_configs), "model")
    return {
        label: instantiate_class(model, model_configs[label]["settings"], "model")
        if isinstance(model, type)
        else model
        for label, model in models.items()
        if model is not None
    }


def compute_component_fingerprint(hierarchy: Hierarchy, last_draw: np.ndarray) -> np.ndarray:
    """Return log-likelihoods of shape (component, subject) at a mixture's last draw.

    The ordinary fingerprint misses a component that no subject uses at its two draws.
    """
    component_indices = np.arange(len(hierarchy.components))
    probes = SubjectParameters(
        np.tile(last_draw, (len(component_indices), 1, 1)),
        np.tile(component_indices[:, None], len(last_draw)),
    )
    return compute_fingerprint(hierarchy, probes)


def matches_fingerprint(posterior: Posterior, hierarchy: Hierarchy) -> bool:
    """Return whether `hierarchy` reproduces the log-likelihoods saved with `posterior`."""
    actual = {"fingerprint": compute_fingerprint(hierarchy, posterior.subject_parameters[[0, -1]])}
    if COMPONENT_FINGERPRINT in posterior.internals:
        last_draw = posterior.get_stacked_draws("person")[-1]
        actual[COMPONENT_FINGERPRINT] = compute_component_fingerprint(hierarchy, last_draw)
    return all(
        np.allclose(values, posterior.internals[name], equal_nan=True, **FINGERPRINT_TOLERANCE)
        for name, values in actual.items()
    )


def build_verified_hierarchy(posterior: Posterior, models: Mapping[str, Model]) -> Hierarchy:
    """Bind `models` to the saved data, and raise a `ModelError` if they are not the fitted ones."""
    metadata = posterior.model
    effects = posterior.effects
    bound_models = {
        label: bind_model(models[label], data.task, data.rows, slopes=effects.slopes.get(label, ()))
        for label, data in posterior.data.parts.items()
    }
    quantities = concatenate_parameter_sets(bound_models)
    prefix = f"This is not the model that was fitted, {metadata.constructor_repr}"
    actual_links = [(parameter.name, parameter.link) for parameter in quantities.free]
    expected_links = [(parameter.name, parameter.link) for parameter in metadata.parameters]
    if actual_links != expected_links:
        raise ModelError(f"{prefix}: its free parameters or their links differ.")
    hierarchy = Hierarchy(
        bound_models,
        replace(quantities, free=metadata.parameters),
        posterior.data,
        posterior.groups,
        effects,
        posterior.population.correlations,
    )
    if not matches_fingerprint(posterior, hierarchy):
        raise ModelError(f"{prefix}: it gives other likelihoods.")
    return hierarchy


def attach_models(posterior: Posterior, user_models: Mapping[str, Model]) -> Posterior:
    """Return `posterior` with its compiled models, if the code of all of them is available."""
    model_configs = posterior.model.model_configs
    data_by_label = posterior.data.parts
    has_all_models = all(
        model_configs[label]["built_in"] or label in user_models for label in data_by_label
    )
    if not has_all_models or any(
        isinstance(data.task, PlaceholderTask) for data in data_by_label.values()
    ):
        return posterior
    try:
        models = {
            label: user_models.get(label) or from_model_config(model_configs[label])
            for label in data_by_label
        }
        return replace(posterior, attached_hierarchy=build_verified_hierarchy(posterior, models))
    except (DataError, ModelError) as error:
        has_user_task = not all(
            encode_task(data.task)["built_in"] for data in data_by_label.values()
        )
        if has_user_task or user_models:
            raise
        reason = (
            f"The installed bayes-models does not reproduce this fit. {error} Its draws, summaries "
            "and contrasts are available. For checks, latents and comparisons, fit again, or use "
            f"the bayes-models that saved it ({posterior.sampling.versions['bayes-models']})."
        )
    warnings.warn(reason, DataWarning, stacklevel=4)
    return OutdatedPosterior(
        **{field.name: getattr(posterior, field.name) for field in fields(posterior)}, reason=reason
    )
