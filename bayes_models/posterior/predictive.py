"""Posterior and prior predictive checks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import DataError
from ..hierarchy.design.formula import find_column
from ..hierarchy.hyperparameters import HyperparameterModel
from ..hierarchy.likelihood import TaskBlock
from ..hierarchy.spec import Hierarchy
from ..hierarchy.subject_parameters import SubjectParameters
from ..kernel.trial_matrix import TrialMatrix
from ..simulation.consequences import validate_extra_columns
from ..simulation.simulator import Simulator
from ..table import Table
from ..utils.bins import Bins
from ..utils.messages import format_count, format_list, format_unknown_name
from ..utils.notes import SIMULATED_NOTE, make_caption
from .caveats import MAX_LISTED_SUBJECTS, collect_caveats
from .checks.cells import build_cells
from .checks.decoding import TrialDecoder
from .checks.guessing import MIN_GAIN_Z, compare_with_guessing
from .checks.statistics import Statistic, make_curve_statistic, make_default_statistic
from .checks.tables import SignatureDraws
from .checks.user_statistic import StatisticFunction, make_user_statistic
from .contrasts import build_main_effect_weights
from .intervals import validate_interval
from .posterior import Posterior

SUBJECT_DESCRIPTIONS = {
    "fitted": "the same people, with their own fitted parameters",
    "new": "new people from each fitted group",
}
DEFAULT_DRAW_COUNT = 400
# By default the draws are reduced, down to the minimum, to limit the calls of a user's statistic.
MIN_DRAW_COUNT = 100
MAX_CALL_COUNT = 15_000
GUESSING_DRAW_COUNT = 100


@dataclass(frozen=True)
class CheckOptions:
    """The arguments that select what a predictive check compares."""

    by: str | Sequence[str] | None = None
    bins: Bins | Mapping[str, Bins] = None
    statistic: StatisticFunction | Mapping[str, StatisticFunction] | None = None

    @property
    def columns(self) -> list[str]:
        return [self.by] if isinstance(self.by, str) else list(self.by or [])


class TaskCheck(NamedTuple):
    """One task of a check, with the statistic to compute from its trials."""

    block: TaskBlock
    decoder: TrialDecoder
    statistic: Statistic


def iter_replicates(
    task_block: TaskBlock, parameter_draws: Iterable[SubjectParameters], rng: np.random.Generator
) -> Iterator[TrialMatrix]:
    """Yield simulated trials for each draw of all subjects in `parameter_draws`.

    The parameters are unconstrained. Simulated subjects learn from their simulated outcomes.
    """
    validate_extra_columns(task_block.data)
    simulator = Simulator(task_block.bound_model, task_block.data.rows)
    for draw_index, unconstrained in enumerate(parameter_draws):
        constrained = task_block.to_constrained(unconstrained[task_block.subject_indices])
        yield simulator.simulate_rows(constrained, rng, check=draw_index == 0)


def has_columns(decoder: TrialDecoder, names: list[str]) -> bool:
    """Return whether the trials of `decoder` have all the columns `names`."""
    with suppress(DataError):
        return all(find_column(name, list(decoder.observed), "by=") for name in names)
    return False


def plan_checks(hierarchy: Hierarchy, options: CheckOptions) -> list[TaskCheck]:
    """Return the check of each task to which `options` apply."""
    by = options.columns
    if options.bins is not None and not by:
        raise ValueError("bins= needs by=, the column to divide.")
    blocks = {block.label: block for block in hierarchy.task_blocks}
    argument = options.statistic
    functions: Mapping[str, StatisticFunction | None] = (
        argument if isinstance(argument, Mapping) else dict.fromkeys(blocks, argument)
    )
    if not functions or not functions.keys() <= blocks.keys():
        raise ValueError(
            f"statistic must be a function, or a dictionary by task ({format_list(blocks)}); got "
            f"the keys {list(functions)}. For several statistics, let the function return a "
            "dictionary."
        )
    decoders = {
        label: TrialDecoder(block.data, Simulator(block.bound_model, block.data.rows))
        for label, block in blocks.items()
        if label in functions
    }
    checks = []
    for label in [label for label in decoders if has_columns(decoders[label], by)] or decoders:
        decoder = decoders[label]
        cells = build_cells(decoder, by, options.bins)
        if (function := functions[label]) is not None:
            statistic = make_user_statistic(function, decoder, cells)
        elif by:
            statistic = make_curve_statistic(decoder, cells, by)
        else:
            statistic = make_default_statistic(decoder)
        checks.append(TaskCheck(blocks[label], decoder, statistic))
    return checks


def simulate_signatures(
    hierarchy: Hierarchy,
    check: TaskCheck,
    parameter_draws: list[SubjectParameters],
    rng: np.random.Generator,
) -> SignatureDraws:
    """Return one task's signatures, observed and in a simulation for each of `parameter_draws`."""
    block, _, statistic = check
    observed = statistic.compute(block.data.rows)
    if not observed:
        raise DataError(
            f"The {block.data.task.name} task defines no signatures to check. Give statistic=."
        )
    missing_values = np.full(block.data.rows.subject_count, np.nan)
    values = np.empty((1 + len(parameter_draws), len(observed), len(missing_values)))
    simulated = map(statistic.compute, iter_replicates(block, parameter_draws, rng))
    for index, signatures in enumerate(chain([observed], simulated)):
        values[index] = [signatures.get(name, missing_values) for name in observed]
    prefix = f"{block.label}: " if hierarchy.data.is_joint else ""
    return SignatureDraws(
        [(prefix + signature, condition) for signature, condition in observed],
        values,
        np.array([statistic.takes_median(signature) for signature, _ in observed]),
        hierarchy.groups.group_indices[block.subject_indices],
        hierarchy.groups.labels,
    )


def build_check_table(
    hierarchy: Hierarchy,
    signatures: list[SignatureDraws],
    subject_description: str,
    interval: float,
    notes: list[str],
) -> Table:
    """Return the check of the groups' means, with the tables `contrasts` and `spread` attached."""
    task_blocks = hierarchy.task_blocks
    notes = [
        *notes,
        *(note for x in task_blocks for note in x.bound_model.task.simulation_notes(x.data.rows)),
    ]
    model_names = " with ".join(block.bound_model.model.constructor_repr for block in task_blocks)

    def build_table(parts: list[pd.DataFrame], description: str) -> Table:
        caption = (
            f"{model_names}: {description}, observed and in {len(signatures[0].values) - 1} "
            f"simulations of {subject_description}. lower and upper hold {100 * interval:g}% of "
            "the simulations; p_above is the share above the observed value."
        )
        return Table(pd.concat(parts)).add_notes(*notes, make_caption(caption))

    table = build_table([x.compare_centres(interval) for x in signatures], "means over people")
    if table.empty:
        raise DataError(
            "There is nothing to check: the statistic is undefined in the observed or in the "
            "simulated trials. Check that the model simulates its columns, and any bins=."
        )
    weights, averaging_clause = build_main_effect_weights(hierarchy.groups)
    contrasts = build_table(
        [x.compare_contrasts(weights, interval) for x in signatures],
        f"differences between the groups' means{averaging_clause}",
    )
    spread = build_table([x.compare_spreads(interval) for x in signatures], "SDs between people")
    counts = [
        f"{part['outside'].sum()} of {len(part)} in .{name}"
        for name, part in [("contrasts", contrasts), ("spread", spread)]
        if len(part)
    ]
    if counts:
        table.add_notes(f"Also outside their intervals: {', and '.join(counts)}.")
    return table.attach_attributes(contrasts=contrasts, spread=spread)


def describe_guessers(table: pd.DataFrame) -> list[str]:
    """Return a note that names the subjects of `table` who are predicted no better than guesses."""
    if "gain" not in table or not (is_guesser := table["no_better_than_guessing"]).any():
        return []
    labels = [f"{x[1]} ({x[0]})" if isinstance(x, tuple) else x for x in table.index[is_guesser]]
    return [
        f"The model predicts the choices of {format_count(len(labels), 'person', 'people')} no "
        f"better than guessing: {format_list(labels, MAX_LISTED_SUBJECTS)}. See .by_person."
    ]


def build_subject_check(
    posterior: Posterior, checks: list[TaskCheck], signatures: list[SignatureDraws], interval: float
) -> Table:
    """Return each subject's misfit in `signatures`, and gain in prediction over guessing."""
    parameters = posterior.subject_parameters[posterior.select_thinned_indices(GUESSING_DRAW_COUNT)]
    parts = {
        block.label: draws.compare_subjects(block.data.subjects.index, interval).join(
            compare_with_guessing(block, decoder, parameters)
        )
        for (block, decoder, _), draws in zip(checks, signatures, strict=True)
    }
    frame = pd.concat(parts, names=["task"])
    if not posterior.data.is_joint:
        frame = frame.droplevel("task")
    caption = (
        "p_above is the share of a person's simulations that are further from the prediction than "
        f"their data are, over all signatures; outside marks a share under {1 - interval:g}."
    )
    if "gain" in frame:
        frame["no_better_than_guessing"] = frame["no_better_than_guessing"].eq(True)
        caption += (
            " gain is the expected log predictive density of their choices, minus that of "
            f"guessing; a gain under {MIN_GAIN_Z:.2f} standard errors is no better than guessing."
        )
    notes = [note.removesuffix(" See .by_person.") for note in describe_guessers(frame)]
    return Table(frame).add_notes(*collect_caveats(posterior), *notes, make_caption(caption))


def run_posterior_check(
    posterior: Posterior,
    options: CheckOptions,
    draws: int | None,
    people: str,
    interval: float,
    seed: int | None,
) -> Table:
    """Return a predictive check from `draws` posterior draws, of fitted or new subjects."""
    if people not in SUBJECT_DESCRIPTIONS:
        raise ValueError(format_unknown_name("people= option", people, SUBJECT_DESCRIPTIONS))
    validate_interval(interval)
    hierarchy = posterior.hierarchy
    checks = plan_checks(hierarchy, options)
    if draws is None:
        call_count = max(1, sum(check.statistic.call_count for check in checks))
        draws = int(np.clip(MAX_CALL_COUNT // call_count, MIN_DRAW_COUNT, DEFAULT_DRAW_COUNT))
    draw_indices = posterior.select_thinned_indices(draws)
    rng = posterior.make_generator(seed)
    if people == "new":
        parameter_draws = [
            posterior.population[[index]].sample_subjects(rng)[0] for index in draw_indices
        ]
    else:
        parameter_draws = [posterior.subject_parameters[index] for index in draw_indices]
    signatures = [simulate_signatures(hierarchy, x, parameter_draws, rng) for x in checks]
    table = build_check_table(
        hierarchy, signatures, SUBJECT_DESCRIPTIONS[people], interval, collect_caveats(posterior)
    )
    by_person = build_subject_check(posterior, checks, signatures, interval)
    return table.add_notes(*describe_guessers(by_person)).attach_attributes(by_person=by_person)


def run_prior_check(
    hierarchy: Hierarchy, options: CheckOptions, draws: int, interval: float, seed: int | None
) -> Table:
    """Return a predictive check from `draws` prior draws."""
    if draws < 2:
        raise ValueError(f"draws must be at least 2; got {draws}.")
    validate_interval(interval)
    checks = plan_checks(hierarchy, options)
    rng = np.random.default_rng(seed)
    population = HyperparameterModel(hierarchy).sample_prior(draws, rng)
    parameter_draws = [population[[index]].sample_subjects(rng)[0] for index in range(draws)]
    signatures = [simulate_signatures(hierarchy, x, parameter_draws, rng) for x in checks]
    notes: list[str] = [SIMULATED_NOTE] if hierarchy.data.simulated else []
    return build_check_table(hierarchy, signatures, "people drawn from the prior", interval, notes)
