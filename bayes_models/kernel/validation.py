"""Comparison of a user's compiled model with the interpreted function, on varied subjects."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from ..errors import ModelError
from ..utils.types import FloatArray, IndexArray
from .error_translation import find_lines, list_first_lines, make_located_error
from .locations import Location
from .modes.interpreted import InterpretedMode
from .step_checks import CheckedContext, ColumnRules, StepChecker, TrialReached
from .trial_matrix import TrialMatrix

if TYPE_CHECKING:
    from .evaluator import LikelihoodEvaluator

# Subjects are interpreted until either limit is reached.
MAX_INTERPRETED_TRIALS = 5_000
MAX_INTERPRETER_SECONDS = 1.0
TOLERANCE = 1e-6
# In this range of log-likelihoods, the rounding error of log(1 - p) exceeds TOLERANCE.
CANCELLATION_RANGE = (-40.0, -20.0)
CANCELLATION_TOLERANCE = 0.05
PROBE_VALUES = (-1e6, 0.0, 1.0, 1e6)

# This maps a quantity's description to its value on each trial.
type TrialResults = dict[str, FloatArray]
type EvaluateFunction = Callable[[LikelihoodEvaluator, FloatArray, TrialMatrix], TrialResults]

# These source keys have passed on each data set, so a repeated call checks only one subject.
_validated_keys: WeakKeyDictionary[TrialMatrix, set[str]] = WeakKeyDictionary()


def order_subjects(trial_matrix: TrialMatrix) -> list[int]:
    """Return every subject's index, starting with those most likely to take another branch.

    Those have the most or fewest trials, missing values, or the extreme of a column.
    """
    starts = trial_matrix.starts[:-1]
    trial_counts = np.diff(trial_matrix.starts)
    priority_indices = [trial_counts.argmax()]
    extreme_indices = [trial_counts.argmin()]
    for values in trial_matrix.values:
        is_missing = np.isnan(values)
        if is_missing.all():
            continue
        if is_missing.any():
            priority_indices.append(trial_matrix.sum_by_subject(is_missing).argmax())
            priority_indices.append(is_missing[starts].argmax())
        extreme_indices += [
            trial_matrix.subject_indices[np.nanargmax(values)],
            trial_matrix.subject_indices[np.nanargmin(values)],
        ]
    shuffled_indices = np.random.default_rng(0).permutation(trial_matrix.subject_count)
    return list(dict.fromkeys(map(int, [*priority_indices, *extreme_indices, *shuffled_indices])))


def select_subject(trial_matrix: TrialMatrix, subject_index: int) -> TrialMatrix:
    start, stop = trial_matrix.starts[subject_index : subject_index + 2]
    values = trial_matrix.values[:, start:stop].copy()
    return replace(trial_matrix, values=values, starts=np.array([0, stop - start]))


def evaluate_likelihood(
    evaluator: LikelihoodEvaluator, constrained: FloatArray, trial_matrix: TrialMatrix
) -> TrialResults:
    pointwise = evaluator.evaluate_pointwise(constrained, trial_matrix)
    results = {
        "log-likelihood": pointwise.log_likelihood,
        "outcome count": pointwise.outcome_counts,
    }
    for name in evaluator.source.recordable:
        if name in evaluator.source.user_strings:
            results[repr(name)] = pointwise.latents.get(name, np.full(len(trial_matrix), np.nan))
    return results


def evaluate_simulation(
    evaluator: LikelihoodEvaluator,
    constrained: FloatArray,
    trial_matrix: TrialMatrix,
    outcomes: Collection[str],
) -> TrialResults:
    simulated, _ = evaluator.simulate_outcomes(constrained, trial_matrix, outcomes, seed=0)
    return {f"simulated {name}": simulated[name] for name in outcomes}


def find_difference(actual: TrialResults, expected: TrialResults) -> tuple[int, str] | None:
    """Return the trial index and the name of the earliest difference."""
    differences = []
    for name, values in expected.items():
        can_cancel = (values == np.clip(values, *CANCELLATION_RANGE)) & (name == "log-likelihood")
        tolerance = np.where(can_cancel, CANCELLATION_TOLERANCE, TOLERANCE)
        is_close = np.isclose(actual[name], values, tolerance, TOLERANCE, equal_nan=True)
        if not is_close.all():
            differences.append((int(is_close.argmin()), name))
    return min(differences, key=lambda difference: difference[0], default=None)


def is_floating_point_error(error: BaseException | None) -> bool:
    """Return whether Python raised where IEEE 754 arithmetic gives infinity or NaN."""
    # The messages of `math` include "math domain error" and "expected a positive input".
    is_domain_error = type(error) is ValueError and str(error).startswith(("math ", "expected a"))
    return is_domain_error or isinstance(error, ZeroDivisionError | OverflowError)


@dataclass(frozen=True)
class Comparison:
    """One subject's results, compiled and in Python."""

    evaluator: LikelihoodEvaluator
    evaluate: EvaluateFunction
    checker: StepChecker
    constrained: FloatArray  # The shape is (1, parameter_count).
    trial_matrix: TrialMatrix
    subject_index: int

    def run_interpreter(self, number_type: type, stop_index: float = np.inf) -> TrialResults:
        create_context = partial(CheckedContext, checker=self.checker, stop_index=stop_index)
        evaluator = replace(
            self.evaluator, interpreted_mode=InterpretedMode(number_type, create_context)
        )
        return self.evaluate(evaluator, self.constrained, self.trial_matrix)

    def compute_expected(self) -> TrialResults | ModelError:
        """Return Python's results, or its floating-point error. Raise any other error."""
        try:
            return self.run_interpreter(float)
        except ModelError:
            pass  # NumPy scalars permit division by zero and never give complex powers.
        try:
            return self.run_interpreter(np.float64)
        except ModelError as error:
            if is_floating_point_error(error.__context__):
                return error
            raise

    def check_compiled_results(self, expected: TrialResults | ModelError) -> None:
        actual = self.evaluate(self.evaluator, self.constrained, self.trial_matrix)
        if isinstance(expected, ModelError):
            # Overflow to infinity is valid, and the caller handles a non-finite likelihood.
            is_finite = np.isfinite(actual.get("log-likelihood", 0)).all()
            if is_finite and not isinstance(expected.__context__, OverflowError):
                raise expected
            return
        difference = find_difference(actual, expected)
        if difference and not self.matches_numpy(actual):
            raise self.describe_difference(actual, expected, *difference)

    def matches_numpy(self, actual: TrialResults) -> bool:
        """Compare `actual` with `np.float64` arithmetic, which promotes float32 operands."""
        try:
            return not find_difference(actual, self.run_interpreter(np.float64))
        except ModelError:
            return False

    def find_scoring_line(self, index: int) -> list[Location]:
        """Return the outermost of the user's lines on the stack when trial `index` is scored."""
        for number_type in (float, np.float64):
            try:
                self.run_interpreter(number_type, stop_index=index)
            except TrialReached as reached:
                return reached.args[0][:1]
            except ModelError:
                continue
        return []

    def describe_difference(
        self, actual: TrialResults, expected: TrialResults, index: int, name: str
    ) -> ModelError:
        source = self.evaluator.source
        lines = find_lines(source, name.strip("'")) or self.find_scoring_line(index)
        return make_located_error(
            lines or list_first_lines(source),
            f"On trial {index + 1} of subject number {self.subject_index + 1}, the {name} is "
            f"{actual[name][index]:.6g} when compiled and {expected[name][index]:.6g} in Python. "
            "Check the values that reach this line for NaN in min or max, `~` on a Boolean, "
            "np.empty, an array of small integers, or the order of a set.",
        )


@dataclass(eq=False)
class Validator:
    """The validation of an evaluator, at its first likelihood call and its first simulation."""

    rules: ColumnRules
    validated_modes: set[str] = field(default_factory=set)

    def validate_likelihood(
        self,
        evaluator: LikelihoodEvaluator,
        constrained: FloatArray,
        trial_matrix: TrialMatrix,
        subject_indices: IndexArray,
    ) -> None:
        """Compare at the first call. If the source has passed on this data, check one subject."""
        if "likelihood" not in self.validated_modes:
            has_passed = evaluator.source.key in _validated_keys.get(trial_matrix, ())
            max_trials = 1 if has_passed else MAX_INTERPRETED_TRIALS
            self.compare_likelihood(
                evaluator, constrained, trial_matrix, subject_indices, max_trials
            )

    def compare_likelihood(
        self,
        evaluator: LikelihoodEvaluator,
        constrained: FloatArray,
        trial_matrix: TrialMatrix,
        subject_indices: IndexArray,
        max_trials: int = MAX_INTERPRETED_TRIALS,
    ) -> None:
        evaluator = replace(evaluator, validator=None)
        checker = StepChecker(evaluator.source, self.rules, trial_matrix)
        comparisons = iter_comparisons(
            evaluator, evaluate_likelihood, checker, constrained, subject_indices
        )
        for comparison, expected in interpret_subjects(comparisons, max_trials):
            comparison.check_compiled_results(expected)
        for name in self.rules.environment_columns:
            check_unused_column(evaluator, constrained, trial_matrix, subject_indices, name)
        _validated_keys.setdefault(trial_matrix, set()).add(evaluator.source.key)
        self.validated_modes.add("likelihood")

    def validate_simulation(
        self,
        evaluator: LikelihoodEvaluator,
        constrained: FloatArray,
        trial_matrix: TrialMatrix,
        subject_indices: IndexArray,
        outcomes: Collection[str],
    ) -> None:
        if "simulation" in self.validated_modes:
            return
        evaluator = replace(evaluator, validator=None)
        checker = StepChecker(evaluator.source, self.rules, trial_matrix)
        evaluate = partial(evaluate_simulation, outcomes=outcomes)
        comparisons = iter_comparisons(evaluator, evaluate, checker, constrained, subject_indices)
        interpreted = interpret_subjects(comparisons, MAX_INTERPRETED_TRIALS)
        checker.check_options_reachable()
        # Python and compiled code share the stream of task.random, but not of np.random.
        if not evaluator.calls_library_random(constrained, trial_matrix, outcomes, subject_indices):
            for comparison, expected in interpreted:
                comparison.check_compiled_results(expected)
        self.validated_modes.add("simulation")


def iter_comparisons(
    evaluator: LikelihoodEvaluator,
    evaluate: EvaluateFunction,
    checker: StepChecker,
    constrained: FloatArray,
    subject_indices: IndexArray,
) -> Iterator[Comparison]:
    """Yield a comparison for each of `subject_indices` and its row of `constrained`."""
    row_indices = {
        subject_index: index for index, subject_index in enumerate(subject_indices.tolist())
    }
    for subject_index in order_subjects(checker.trial_matrix):
        if subject_index in row_indices:
            trial_matrix = select_subject(checker.trial_matrix, subject_index)
            yield Comparison(
                evaluator,
                evaluate,
                checker,
                constrained[[row_indices[subject_index]]],
                trial_matrix,
                subject_index,
            )


def interpret_subjects(
    comparisons: Iterator[Comparison], max_trials: int
) -> list[tuple[Comparison, TrialResults | ModelError]]:
    """Interpret `comparisons` up to `max_trials`, before compilation obscures any error."""
    deadline = time.thread_time() + MAX_INTERPRETER_SECONDS
    results = []
    trial_count = 0
    for comparison in comparisons:
        results.append((comparison, comparison.compute_expected()))
        trial_count += len(comparison.trial_matrix)
        if trial_count >= max_trials or time.thread_time() > deadline:
            break
    return results


def check_unused_column(
    evaluator: LikelihoodEvaluator,
    constrained: FloatArray,
    trial_matrix: TrialMatrix,
    subject_indices: IndexArray,
    name: str,
) -> None:
    """Raise an error if the likelihood depends on the simulation-only column `name`."""
    rng = np.random.default_rng(0)
    columns = [column for column in trial_matrix.names if column.partition("[")[0] == name]
    probe_matrix = trial_matrix.with_columns(
        {column: rng.choice(PROBE_VALUES, len(trial_matrix)) for column in columns}
    )
    expected = evaluator.compute_log_likelihood(constrained, trial_matrix, subject_indices)
    if not np.array_equal(
        evaluator.compute_log_likelihood(constrained, probe_matrix, subject_indices), expected, True
    ):
        raise make_located_error(
            find_lines(evaluator.source, name),
            f"The likelihood depends on the hidden column {name!r}, which has values only in a "
            "simulation. Use it under `if task.simulating`, or read it from the data as a "
            "bm.Number column.",
        )
