"""Checks that evaluate a bound model on its data, so that errors are raised before sampling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..data.dataset import Data
from ..errors import DataError, ModelError
from ..kernel.cache import disable_gc
from ..kernel.context import MISSED
from ..kernel.gradient_check import validate_gradient
from ..kernel.modes.interpreted import InterpretedMode
from ..kernel.step_checks import ChoiceLoggingContext
from ..kernel.trial_matrix import TrialMatrix
from ..models.guessing import Guessing
from ..models.parameter_set import to_constrained
from ..utils.messages import format_list
from ..utils.types import BoolArray, FloatArray
from .binding import BoundModel, format_trials
from .evaluators import LAPSE_SLOT

MAX_PROBE_COUNT = 100
RT_MARGIN = 10.0  # in seconds; exceeds any non-decision time


def draw_probe(
    bound_model: BoundModel, subject_count: int, scale: float, generator: np.random.Generator
) -> FloatArray:
    """Draw unconstrained parameters from the priors of the means, with their SDs times `scale`."""
    means, sds = np.transpose([(x.prior.mean, x.prior.sd) for x in bound_model.free])
    return generator.normal(means, scale * sds, (subject_count, len(means)))


def find_impossible_trials(
    bound_model: BoundModel, rows: TrialMatrix, log_likelihood: FloatArray
) -> BoolArray:
    """Return a mask of the trials whose `log_likelihood` is -inf, and finite at no random probe.

    A trial can be impossible at some values only, such as a non-decision time above its RT.
    """
    is_impossible = log_likelihood == -np.inf
    generator = np.random.default_rng(0)
    for _ in range(MAX_PROBE_COUNT):
        if not is_impossible.any():
            break
        probe = draw_probe(bound_model, rows.subject_count, 2, generator)
        trials = bound_model.evaluator.evaluate_pointwise(
            to_constrained(bound_model.free, probe), rows
        )
        is_impossible &= ~np.isfinite(trials.log_likelihood)
    return is_impossible


def validate_response_times(
    bound_model: BoundModel, rows: TrialMatrix, ids: Sequence[str], is_impossible: BoolArray
) -> None:
    """Raise a ModelError if a longer RT would make any trial in `is_impossible` possible."""
    parameters = np.tile(bound_model.prior_medians, (rows.subject_count, 1))
    for name in bound_model.task.timings:
        slower_rows = rows.with_columns({name: rows[name] + RT_MARGIN * is_impossible})
        trials = bound_model.evaluator.evaluate_pointwise(parameters, slower_rows)
        if (is_too_fast := is_impossible & np.isfinite(trials.log_likelihood)).any():
            times = format_list((f"{rt:g} s" for rt in rows[name][is_too_fast]), 3)
            raise ModelError(
                f"{bound_model.model.constructor_repr} gives a likelihood of 0 on "
                f"{format_trials(rows, ids, is_too_fast)}: {name} ({times}) is below the "
                f"non-decision time. {bound_model.model.describe_fast_response_remedy()}"
            )


def validate_lapses(bound_model: BoundModel, rows: TrialMatrix) -> None:
    """Raise a ModelError if lapses would miss the outcomes that `bound_model` needs them for."""
    subject_index = int(rows.sum_by_subject(np.isfinite(rows.values).sum(axis=0)).argmax())
    choices: list[int] = []
    mode = InterpretedMode(create_context=partial(ChoiceLoggingContext, choices=choices))
    evaluator = replace(bound_model.evaluator, validator=None, interpreted_mode=mode)
    trials = evaluator.evaluate_pointwise(bound_model.prior_medians[None], rows, [subject_index])
    choice_count = len(choices) - choices.count(MISSED)
    if isinstance(bound_model.model, Guessing) and choice_count < trials.outcome_counts.sum():
        raise ModelError(
            "Guessing can only be mixed with a model that scores all of its outcomes with "
            "task.choose or task.choose_among. The first model of the Mixture also uses task.score."
        )
    if not choice_count:
        raise ModelError(
            f"{type(bound_model.model).__name__} scores no choice with task.choose or "
            "task.choose_among, so lapse= would have no effect."
        )


def validate_component(
    bound_model: BoundModel, rows: TrialMatrix, ids: Sequence[str]
) -> FloatArray:
    """Validate a model that is not a mixture, and return its number of outcomes on each trial."""
    model_name = bound_model.model.constructor_repr
    evaluator = bound_model.evaluator
    typical = np.tile(bound_model.prior_medians, (rows.subject_count, 1))
    if LAPSE_SLOT in evaluator.source.parameters:
        validate_lapses(bound_model, rows)
    if isinstance(bound_model.model, Guessing):
        return evaluator.evaluate_pointwise(typical, rows).outcome_counts
    if not bound_model.free:
        raise ModelError(f"Every parameter of {model_name} is fixed: there is nothing to fit.")
    # At the typical values, a weight of 0 would hide an error in the term that it multiplies.
    probe = draw_probe(bound_model, rows.subject_count, 0.5, np.random.default_rng(1))
    if evaluator.validator:
        constrained = to_constrained(bound_model.free, probe)
        all_subjects = rows.resolve_subject_indices(None)
        evaluator.validator.compare_likelihood(evaluator, constrained, rows, all_subjects)
    else:  # A subclass or a formula can still give built-in code the wrong parameters.
        evaluator.to_interpreted().evaluate_pointwise(typical[:1], rows, [0])
    trials = evaluator.evaluate_pointwise(typical, rows)
    if not trials.outcome_counts.any():
        step_names = (name for name in bound_model.task.steps if not name.startswith("_"))
        raise ModelError(
            f"{model_name} scores nothing. Inside `for _ in task`, call the task's steps: "
            f"{format_list(step_names)}."
        )
    is_impossible = find_impossible_trials(bound_model, rows, trials.log_likelihood)
    if (is_invalid := is_impossible | ~(trials.log_likelihood < np.inf)).any():
        validate_response_times(bound_model, rows, ids, is_impossible)
        if evaluator.validator:  # The interpreter may raise an error that names the line.
            first_subject = rows.subject_indices[is_invalid][:1]
            evaluator.to_interpreted().evaluate_pointwise(typical[:1], rows, first_subject)
        values = zip(bound_model.names, bound_model.prior_medians, strict=True)
        raise ModelError(
            f"{model_name} gives a log-likelihood of {trials.log_likelihood[is_invalid][0]} on "
            f"{format_trials(rows, ids, is_invalid)}, at "
            f"{format_list(f'{name} = {value:.3g}' for name, value in values)}. Look for a missing "
            "value, a division by 0, the log of 0, or an outcome that the model rules out."
        )
    if evaluator.validator:
        validate_gradient(evaluator, probe, rows, bound_model.names)
    return trials.outcome_counts


@disable_gc()
def validate_likelihood(bound_model: BoundModel, rows: TrialMatrix, ids: Sequence[str]) -> None:
    """Raise a ModelError unless every component of `bound_model` can be fitted to `rows`."""
    if isinstance(bound_model.model, Guessing):
        raise ModelError("Guessing has no parameters to fit. Use Mixture([model, Guessing()]).")
    outcome_counts = [validate_component(x, rows, ids) for x in bound_model.components]
    if not all(np.array_equal(outcome_counts[0], counts) for counts in outcome_counts[1:]):
        raise ModelError("The models of a Mixture must score the same outcomes on the same trials.")


def validate_deadline(bound_model: BoundModel, data: Data) -> None:
    """Raise a DataError if `bound_model` models RTs, and `data` has undeclared censoring."""
    rows = data.rows
    is_censored = data.task.find_censored_trials(rows)
    timings = data.task.timings
    if not is_censored.any() or any(map(data.confirmations.is_confirmed, timings)):
        return
    component = next(x for x in bound_model.components if x.free)
    parameters = np.tile(component.prior_medians, (rows.subject_count, 1))
    slower_rows = rows.with_columns({name: 2 * rows[name] for name in timings})
    original = component.evaluator.compute_log_likelihood(parameters, rows)
    slower = component.evaluator.compute_log_likelihood(parameters, slower_rows)
    if not np.array_equal(original, slower):
        raise DataError(
            f"{data.source}: {is_censored.sum():,} trials have no RT, such as "
            f"{format_trials(rows, data.subjects.index, is_censored)}, and the RTs end abruptly at "
            f"{np.nanmax(rows[timings[0]]):g} s. Skipping time-outs would bias the fit. Read the "
            "data with your task's deadline=, in seconds; if it had none, with "
            f"confirm={{{timings[0]!r}: True}}."
        )
