"""A mixture of models over subjects."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace

from ..errors import ModelError
from ..kernel.trial_matrix import TrialMatrix
from ..tasks.base import Task
from ..utils.messages import format_unknown_name
from .bandit.hybrid import Hybrid
from .bandit.wsls import WSLS
from .base import Model
from .guessing import Guessing
from .options import add_lapses, resolve_options
from .parameter_set import qualify_shared_names
from .parameters import Parameter


class Mixture(Model):
    """A mixture in which each subject uses one of several models.

    ::

        likelihood of subject i = sum over k of share[group, k] p_k(trials_i | x_ik)

    Each group has its own mixture weights, which have a flat Dirichlet prior and are reported as
    ``share_<name>``. A model's group parameters describe the subjects who use that model. A
    parameter name that two models have becomes ``<name>.<parameter>``. With `lapse`, each model
    gets its own lapse rate.

    Parameters
    ----------
    models : sequence of Model, or mapping of str to Model, optional
        Two or more models, none of them a mixture. By default, `WSLS` and `Hybrid`.
    fixed : mapping of str to float, optional
        Parameters that have one value for all subjects.

    Raises
    ------
    ModelError
        If `models` has fewer than two models or a repeated name, or `fixed` is invalid.

    Examples
    --------
    >>> model = bm.models.Mixture([bm.models.WSLS(), bm.models.DeltaRule()])
    """

    models: Sequence[Model] | Mapping[str, Model] = field(default=(), kw_only=False)

    def __post_init__(self) -> None:
        models = normalize_components(self.models or (WSLS(), Hybrid()))
        if resolve_options(self).has_lapses:
            models = {
                label: model if isinstance(model, Guessing) else add_lapses(model, self.lapse)
                for label, model in models.items()
            }
        origins = {
            qualified_name: (label, name)
            for label, names in qualify_parameter_names(models).items()
            for name, qualified_name in names.items()
        }
        for qualified_name in [*self.fixed, *self.tied, *self.tied.values()]:
            if qualified_name not in origins:
                raise ModelError(format_unknown_name("parameter", qualified_name, origins))
        for qualified_name, value in self.fixed.items():
            label, name = origins[qualified_name]
            models[label] = replace(models[label], fixed={**models[label].fixed, name: value})
        for qualified_name, qualified_source in self.tied.items():
            label, name = origins[qualified_name]
            source_label, source = origins[qualified_source]
            if source_label != label:
                raise ModelError(
                    f"tied=: {qualified_name} and {qualified_source} belong to different models, "
                    "and each subject follows only one."
                )
            models[label] = replace(models[label], tied={**models[label].tied, name: source})
        # The components now hold every option.
        for setting, setting_value in {
            "models": models,
            "fixed": {},
            "tied": {},
            "lapse": False,
        }.items():
            object.__setattr__(self, setting, setting_value)

    @property
    def strategies(self) -> dict[str, Model]:
        return dict(self.models)  # type: ignore[arg-type]

    @property
    def alternatives(self) -> dict[str, Model]:
        return {
            f"{label}: {alternative_label}": replace(self, models=self.strategies | {label: other})
            for label, model in self.strategies.items()
            for alternative_label, other in model.alternatives.items()
        }

    @property
    def tasks(self) -> tuple[type[Task], ...]:  # type: ignore[override]
        # A model that lists no task applies to all.
        task_lists = [model.tasks for model in self.strategies.values() if model.tasks] or [()]
        return tuple(task for task in task_lists[0] if all(task in tasks for tasks in task_lists))

    @property
    def citation(self) -> str:  # type: ignore[override]
        citations = (model.citation for model in self.strategies.values())
        return " ".join(dict.fromkeys(filter(None, citations)))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            replace(parameter, name=names[parameter.name])
            for label, names in qualify_parameter_names(self.strategies).items()
            for parameter in resolve_options(self.strategies[label]).select_free(
                list_parameters(self.strategies[label])
            )
        )

    def parameters_for(self, rows: TrialMatrix) -> tuple[Parameter, ...]:
        return self.parameters

    def remarks(self, task: Task) -> list[str]:
        notes = [remark for model in self.strategies.values() for remark in model.remarks(task)]
        return [
            *dict.fromkeys(notes),
            "A strategy's parameters are those of the people who use it.",
        ]


def normalize_components(models: Sequence[Model] | Mapping[str, Model]) -> dict[str, Model]:
    """Validate `models`, instantiate any classes among them, and return them by name."""
    items = models.values() if isinstance(models, Mapping) else models
    components = [item() if isinstance(item, type) else item for item in items]
    are_models = all(isinstance(model, Model) and not model.strategies for model in components)
    if len(components) < 2 or not are_models:
        raise ModelError(
            "models must be two or more models that are not mixtures, as in "
            f"Mixture([WSLS(), Hybrid()]); got {components!r}."
        )
    if sum(isinstance(model, Guessing) for model in components) > 1:
        raise ModelError("models may include Guessing only once.")
    if isinstance(models, Mapping):
        names = list(models)
    else:
        names = [type(model).__name__ for model in components]
    if len(set(names)) < len(names):
        raise ModelError(
            f"models must have distinct names; got {names}. Name the models of one class: "
            'Mixture({"free": ..., "based": ...}).'
        )
    return dict(zip(map(str, names), components, strict=True))


def list_parameters(model: Model) -> tuple[Parameter, ...]:
    """Return the parameters of `model`, including its lapse rate."""
    return resolve_options(model).extend_parameters(model.parameters)


def qualify_parameter_names(models: Mapping[str, Model]) -> dict[str, dict[str, str]]:
    """Map the parameter names of each of `models` to their names in the mixture."""
    return qualify_shared_names(
        {
            label: [parameter.name for parameter in list_parameters(model)]
            for label, model in models.items()
        }
    )
