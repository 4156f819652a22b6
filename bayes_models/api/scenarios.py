"""Conversion of the study functions' arguments to simulation scenarios."""

from collections.abc import Iterable, Mapping
from typing import cast

from ..data.groups import GroupColumns
from ..errors import ModelError
from ..hierarchy.builder import Priors
from ..studies.scenario import (
    Scenario,
    TaskSpecs,
    build_scenario_from_fit,
    build_scenario_from_spec,
)
from ..table import Table
from ..utils.messages import format_list
from ..utils.notes import NoteKind, make_warning
from .arguments import describe_argument
from .results import Fit


def normalize_sources(model: object, design: object, population: object) -> TaskSpecs:
    """Return (model, design, population) by task name. The scenario validates their types."""
    if not isinstance(model, Mapping):
        return cast(TaskSpecs, {type(model).__name__: (model, design, population)})
    if not (
        isinstance(design, Mapping)
        and isinstance(population, Mapping)
        and model.keys() == design.keys() == population.keys()
        and len(model) >= 2
    ):
        raise ModelError(
            "For several tasks, give their models, designs and populations by name, with the "
            f"same two or more keys; got model={describe_argument(model)}, "
            f"design={describe_argument(design)}, population={describe_argument(population)}."
        )
    return {name: (model[name], design[name], population[name]) for name in model}


def build_scenario(
    source: object, design: object, population: object, group: GroupColumns, priors: Priors
) -> Scenario:
    """Return the scenario of `source`, which is a `Fit`, a model, or models by task name."""
    if not isinstance(source, Fit):
        sources = normalize_sources(source, design, population)
        return build_scenario_from_spec(sources, group, priors=priors)
    arguments = {"design": design, "population": population, "group": group, "priors": priors}
    if conflicting_names := [name for name, value in arguments.items() if value is not None]:
        raise ModelError(
            "A fit defines its design, population, groups and priors, so these arguments must "
            f"be omitted: {format_list(conflicting_names)}."
        )
    return build_scenario_from_fit(source.posterior)


def add_convergence_warning(table: Table, sources: Iterable[object]) -> None:
    """Prepend a warning to the notes of `table` if any of `sources` is an unconverged fit."""
    if any(isinstance(source, Fit) and not source.converged for source in sources):
        warning = make_warning(
            "the populations come from a fit that has not converged.", NoteKind.NOT_CONVERGED
        )
        table.attrs["notes"] = [warning, *table.notes]
