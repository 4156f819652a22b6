"""Interpreter checks that each choice step is compatible with the column that it scores."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..errors import ModelError
from ..utils.messages import format_list
from ..utils.types import Scalar
from .error_translation import list_stack_lines, make_stack_error
from .frozen_source import FrozenSource
from .modes.interpreted import InterpretedContext
from .numba_types.state_array import StateArray
from .trial_matrix import TrialMatrix

# A logit this far below the largest has a probability under 1e-8, and masks its option.
MASKED_LOGIT_MARGIN = 18.5


@dataclass(frozen=True)
class ColumnRules:
    """The declarations of a task's columns that a model's steps must satisfy."""

    option_counts: Mapping[str, int]  # This maps a choice column to its number of options.
    # This maps a choice column to the column with each trial's number of options.
    option_count_columns: Mapping[str, str]
    environment_columns: tuple[str, ...]  # These hidden columns have values only in simulations.


@dataclass
class StepChecker:
    """The state of the checks on several subjects of `trial_matrix`."""

    source: FrozenSource
    rules: ColumnRules
    trial_matrix: TrialMatrix
    binary_columns: set[str] = field(default_factory=set)  # These have passed the binary check.
    complete_columns: set[str] = field(default_factory=set)  # These had a logit per option.
    short_table_errors: dict[str, ModelError] = field(default_factory=dict)

    def get_option_count(self, task: InterpretedContext, name: str) -> int | None:
        if name in self.rules.option_count_columns:
            return int(task.read(self.rules.option_count_columns[name]))
        return self.rules.option_counts.get(name)

    def check_binary_step(self, task: InterpretedContext, name: str) -> None:
        self.source.get_column_index(name)
        option_count = self.get_option_count(task, name)
        if option_count is not None and option_count > 2:
            raise ModelError(
                f"task.choose scores a choice of 2 options, but {name!r} has {option_count}. "
                f"Use task.choose_among({name!r}, logits), with a logit for each option."
            )
        if name in self.binary_columns:
            return
        if name in self.trial_matrix.undirected:
            labels = self.trial_matrix.undirected[name]
            raise ModelError(
                f"The logit of task.choose favours option 1, but nothing declares which label of "
                f"{name!r} that is: {format_list(labels)}. In the task's columns, write "
                f"bm.Choice({name!r}, labels=(option_0, option_1)), with the label that a positive "
                "logit favours last. If the options are interchangeable, write symmetric=True."
            )
        values = np.unique(self.trial_matrix[name][~np.isnan(self.trial_matrix[name])])
        if option_count is None and not np.isin(values, (0, 1)).all():
            raise ModelError(
                f"task.choose scores a choice of 2 options, coded 0 and 1, but {name!r} has the "
                f"values {format_list(f'{value:g}' for value in values)}. Declare it as a "
                f"bm.Choice, and for more options use task.choose_among({name!r}, logits)."
            )
        self.binary_columns.add(name)

    def check_softmax_step(self, task: InterpretedContext, name: str, logits: StateArray) -> None:
        option_count = self.get_option_count(task, name)
        if option_count is None:
            return
        message = (
            f"The table has {len(logits)} logits, but {name!r} has {option_count} options. "
            "Give it one logit for each option."
        )
        if len(logits) < option_count:
            if name in self.rules.option_count_columns:
                raise ModelError(message)
            if name not in self.short_table_errors:
                self.short_table_errors[name] = make_stack_error(self.source, message)
            return
        self.complete_columns.add(name)
        if len(logits) > option_count:
            values = [logits[option] for option in range(len(logits))]
            if max(values[option_count:]) > max(values[:option_count]) - MASKED_LOGIT_MARGIN:
                raise ModelError(message)

    def check_options_reachable(self) -> None:
        """Raise an error if no trial had a logit for every option of a choice column."""
        for name, error in self.short_table_errors.items():
            if name not in self.complete_columns:
                raise error


class CheckedContext(InterpretedContext):
    """An interpreted context that checks its steps, and stops at trial `stop_index`."""

    def __init__(
        self,
        source: FrozenSource,
        rng: np.random.RandomState,
        number_type: type,
        *,
        checker: StepChecker,
        stop_index: float = math.inf,
    ) -> None:
        super().__init__(source, rng, number_type)
        self._checker = checker
        self._stop_index = stop_index
        self._is_in_softmax = False

    def choose(self, name: str, logit: Scalar) -> int:
        if not self._is_in_softmax:  # `choose_among` delegates binary choices to this method.
            self._checker.check_binary_step(self, name)
        self._stop_if_reached()
        return super().choose(name, logit)

    def choose_among(self, name: str, logits: StateArray) -> int:
        if not self.missed(name):
            self._checker.check_softmax_step(self, name, logits)
        self._is_in_softmax = True
        choice = super().choose_among(name, logits)
        self._is_in_softmax = False
        return choice

    def _add_term(self, log_weight: Scalar, normalizer: float, outcome_count: int) -> None:
        self._stop_if_reached()
        super()._add_term(log_weight, normalizer, outcome_count)

    def _stop_if_reached(self) -> None:
        if self._trial_index >= self._stop_index:
            raise TrialReached(list_stack_lines(self._source))


class ChoiceLoggingContext(InterpretedContext):
    """An interpreted context that appends the result of each choice method to `choices`."""

    def __init__(
        self,
        source: FrozenSource,
        rng: np.random.RandomState,
        number_type: type,
        *,
        choices: list[int],
    ) -> None:
        super().__init__(source, rng, number_type)
        self._choices = choices

    def choose(self, name: str, logit: Scalar) -> int:
        self._choices.append(super().choose(name, logit))
        return self._choices[-1]

    def choose_among(self, name: str, logits: StateArray) -> int:
        self._choices.append(super().choose_among(name, logits))
        return self._choices[-1]


class TrialReached(BaseException):
    """Raised at trial `stop_index`. Its argument lists the locations on the model's stack."""
