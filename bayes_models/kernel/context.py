"""The `task` argument of a model function: the context of one evaluation of one subject's trials.

The methods in SHARED_METHODS are interpreted, and compiled for floats, dual numbers and batches,
from this one definition; batch_methods.py replaces those that accumulate terms. The abstract
methods are implemented twice, in modes/interpreted.py and in numba_types/context_methods.py.
"""

import math
from collections.abc import Iterator
from typing import Any

from ..utils.types import FloatArray, Scalar
from .binary_choices import (
    BATCH_SIZE,
    CHOICES,
    LOG_WEIGHTS,
    NORMALIZERS,
    TRIAL_INDICES,
    evaluate_choice_batch,
)
from .numba_types.dual import apply_chain_rule, get_primal
from .numba_types.math import compute_exp_nonpositive, logistic
from .numba_types.state_array import StateArray, get_element

MISSED = -1
"""The value of a choice, a state or another integer column on a trial where it is missing."""

NARROW_WIDTH = 4  # This many derivatives fill one SIMD register.
MAX_NORMALIZER_PRODUCT = 1e200
MAX_NORMALIZER = 1e100
# The pointwise output has these rows, followed by one row for each recorded name.
LOG_LIKELIHOOD_ROW, OUTCOME_COUNT_ROW = range(2)
LIKELIHOOD_ROW_COUNT = 2
ENTER_TRIAL = "_enter_trial"  # A step with this name runs at the start of each trial.
FINISH = "_finish"  # A step with this name runs after a subject's last trial.
RANDOM_IN_LIKELIHOOD = (
    "A likelihood cannot use random numbers. Draw them only under `if task.simulating`, and score "
    "a random event, such as a lapse, by its probability."
)


class TaskContext:
    """The operations that a model function or a task's step can call on `task`."""

    simulating: bool
    recording: bool  # This is true if `record` stores its values.
    _is_pointwise: bool  # This is true if each trial's log-likelihood is stored.
    _start: int
    _stop: int
    _trial_index: int
    _output_offset: int
    # Both matrices have shape (column, trial). A simulation writes its outcomes to `_values`.
    _values: FloatArray
    _observed: FloatArray
    _output: FloatArray
    _log_weight: Scalar
    _normalizer: float
    # These three attributes belong to CHOICE_BUFFER.
    _choice_count: int
    _choice_scalars: FloatArray
    _choice_floats: FloatArray
    _parameters: list[Scalar]  # This is a writable view of `p`, indexed by position.

    def read(self, name: str, lag: int = 0) -> Any:
        """Return column `name` on the current trial, or `lag` trials earlier.

        A missing value is MISSED in an integer column and NaN in any other column.
        """
        if lag < 0:
            raise ValueError("the lag of task.read must be at least 0; 1 is the previous trial")
        index = self._trial_index - lag
        is_in_range = lag == 0 or self._start <= index < self._trial_index
        value = (
            get_element(self._values, self._get_column_index(name), index)
            if is_in_range
            else math.nan
        )
        return self._cast_value(name, value)

    def read_nth(self, name: str, index: int) -> float:
        """Return column `index` of the column set `name`, such as one option's payoff."""
        if not 0 <= index < self._count_columns(name):
            raise IndexError("the index of task.read_nth is outside that set of columns")
        return self._values[self._get_column_index(name) + index, self._trial_index]

    def missed(self, name: str) -> bool:
        """Return whether column `name` is missing on the current trial of the observed data."""
        column = self._get_column_index(name)
        return math.isnan(get_element(self._observed, column, self._trial_index))

    def write(self, name: str, value: float) -> None:
        """Set column `name` to `value` on the current trial of a simulation."""
        if not self.simulating:
            raise ValueError("task.write would change the data: put it under `if task.simulating`")
        self._values[self._get_column_index(name), self._trial_index] = get_primal(value)

    def random(self) -> float:
        """Return a uniform random number in [0, 1). Only a simulation may call this."""
        if not self.simulating:
            raise ValueError(RANDOM_IN_LIKELIHOOD)
        return self._draw_uniform()

    def choose(self, name: str, logit: Scalar) -> int:
        """Score or draw the binary choice `name`; `logit` is the log-odds of option 1."""
        if self.missed(name):
            return MISSED
        if self.simulating:
            self.write(name, self.random() < logistic(get_primal(logit)))
        choice = get_element(self._values, self._get_column_index(name), self._trial_index)
        self._add_binary_choice(logit, choice)
        # The mask lets the compiler remove later checks for MISSED and for index bounds.
        return int(choice) & 1

    def choose_among(self, name: str, logits: StateArray) -> int:
        """Score or draw the softmax choice `name`; `logits` has one element for each option."""
        if self.missed(name):
            return MISSED
        if len(logits) == 2 and not self.simulating and self.read(name) < 2:
            return self.choose(name, logits[1] - logits[0])  # Binary choices are batched.
        max_logit = get_primal(logits[0])
        for option in range(1, len(logits)):
            max_logit = max(max_logit, get_primal(logits[option]))
        normalizer = 0.0
        normalizer_tangent = 0.0
        for option in range(len(logits)):
            weight = compute_exp_nonpositive(get_primal(logits[option]) - max_logit)
            normalizer += weight
            normalizer_tangent += apply_chain_rule(logits[option], 0.0, weight)
            # Weighted reservoir sampling draws from the softmax in one pass.
            if self.simulating and not self.random() * normalizer >= weight:
                self.write(name, option)
        choice = self.read(name)
        self._add_term(logits[choice] - max_logit - normalizer_tangent / normalizer, normalizer, 1)
        return choice

    def score(self, log_probability: Scalar, outcomes: int = 1) -> None:
        """Add `log_probability`, which covers `outcomes` observations, to the log-likelihood."""
        self._add_term(log_probability, 1.0, outcomes)

    def score_density(self, density: Scalar, outcomes: int = 1) -> None:
        """Add the log of `density` to the log-likelihood, faster than `score` would."""
        value = get_primal(density)
        if 1 / MAX_NORMALIZER < value < MAX_NORMALIZER:
            self._add_term(apply_chain_rule(density, 0.0, 1 / value), 1 / value, outcomes)
        else:
            self._add_term(math.log(density), 1.0, outcomes)

    def record(self, name: str, value: Scalar) -> None:
        """Store `value` as the current trial's latent variable `name`, for `fit.latents()`."""
        if self.recording:
            row = self._get_output_row(name)
            self._output[row, self._output_offset + self._trial_index] = get_primal(value)

    def _add_binary_choice(self, logit: Scalar, choice: float) -> None:
        """Defer the term of `choice`, which is 0 or 1."""
        self._choice_scalars[self._choice_count] = logit
        self._choice_floats[self._choice_count] = get_primal(logit)
        self._choice_floats[CHOICES + self._choice_count] = choice
        if self._is_pointwise:
            self._choice_floats[TRIAL_INDICES + self._choice_count] = self._trial_index
        self._choice_count += 1
        if self._choice_count == BATCH_SIZE:
            self._flush_choices()

    def _add_term(self, log_weight: Scalar, normalizer: float, outcome_count: int) -> None:
        """Add `log_weight - log(normalizer)` to the log-likelihood of the current trial."""
        self._accumulate_log_likelihood(log_weight, normalizer)
        if self._is_pointwise:
            self._store_term(self._trial_index, get_primal(log_weight), normalizer, outcome_count)

    def _accumulate_log_likelihood(self, log_weight: Scalar, normalizer: float) -> None:
        # Multiplying the normalizers avoids computing a logarithm for each term.
        self._log_weight += log_weight
        self._normalizer *= normalizer
        if not 1 / MAX_NORMALIZER_PRODUCT < self._normalizer < MAX_NORMALIZER_PRODUCT:
            self._log_weight -= math.log(self._normalizer)
            self._normalizer = 1.0

    def _store_term(
        self, trial_index: int, log_weight: float, normalizer: float, outcome_count: int
    ) -> None:
        column = self._output_offset + trial_index
        self._output[LOG_LIKELIHOOD_ROW, column] += log_weight - math.log(normalizer)
        self._output[OUTCOME_COUNT_ROW, column] += outcome_count

    def _flush_choices(self) -> None:
        log_weight, normalizer = evaluate_choice_batch(
            self._choice_scalars, self._choice_floats, self._choice_count
        )
        self._accumulate_log_likelihood(log_weight, normalizer)
        if self._is_pointwise:
            floats = self._choice_floats
            for index in range(self._choice_count):
                trial_index = int(floats[TRIAL_INDICES + index])
                self._store_term(
                    trial_index, floats[LOG_WEIGHTS + index], floats[NORMALIZERS + index], 1
                )
        self._choice_count = 0

    def _finalize_log_likelihood(self) -> Scalar:
        """Flush every deferred buffer and return the subject's log-likelihood."""
        self._finish()  # type: ignore[attr-defined]  # `freeze_source` adds the FINISH step.
        if self._choice_count:
            self._flush_choices()
        return self._log_weight - math.log(self._normalizer)

    def __iter__(self) -> Iterator[int]:
        """Iterate over the subject's trials, yielding indices that start at 0."""
        raise NotImplementedError

    def table(self, shape: int | tuple[int, ...], initial: Scalar) -> StateArray:
        """Return an array of `shape` filled with `initial`. It may depend on any parameter."""
        raise NotImplementedError

    def narrow_table(self, shape: int | tuple[int, ...], initial: Scalar) -> StateArray:
        """Return a faster `table` that may depend only on the model's first four parameters."""
        return self.table(shape, initial)

    def _draw_uniform(self) -> float:
        raise NotImplementedError

    def _bind_parameters(self, p: object) -> None:
        """Make `_parameters` a view of `p`."""
        raise NotImplementedError

    def _get_column_index(self, name: str) -> int:
        raise NotImplementedError

    def _count_columns(self, name: str) -> int:
        raise NotImplementedError

    def _get_output_row(self, name: str) -> int:
        raise NotImplementedError

    def _cast_value(self, name: str, value: float) -> float:
        """Convert `value` to an integer, or to MISSED, if `name` is an integer column."""
        raise NotImplementedError


def skip_flush(task: TaskContext) -> None:
    """Do nothing. This is the FINISH step of a task that has no deferred buffer."""


SHARED_METHODS = (
    "read",
    "read_nth",
    "missed",
    "write",
    "random",
    "choose",
    "choose_among",
    "score",
    "score_density",
    "record",
    "_add_binary_choice",
    "_add_term",
    "_accumulate_log_likelihood",
    "_store_term",
    "_flush_choices",
    "_finalize_log_likelihood",
)
