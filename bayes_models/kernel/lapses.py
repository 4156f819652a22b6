"""Choice methods for a model in which a share of the choices is uniform over the options.

They replace `TaskContext.choose` and `TaskContext.choose_among`, so a model without lapses
compiles none of this code.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..utils.types import Scalar
from .context import MISSED, TaskContext
from .numba_types.dual import apply_chain_rule, get_primal
from .numba_types.math import compute_exp_nonpositive
from .numba_types.state_array import StateArray, get_element

# An option whose logit is this far below the largest is unavailable, even on a lapse.
UNAVAILABLE_MARGIN = 1e5


def compute_binary_probability(logit: Scalar, lapse: Scalar) -> Scalar:
    """Return the probability of the one of two options that `logit` favours."""
    odds = compute_exp_nonpositive(-abs(get_primal(logit)))
    inverse = 1.0 / (1.0 + odds)
    value = (1.0 if get_primal(logit) > 0 else odds) * inverse
    probability = apply_chain_rule(logit, value, odds * inverse * inverse)
    return probability + lapse * (0.5 - probability)


def compute_softmax_weight(logit: Scalar, max_logit: float) -> Scalar:
    """Return ``exp(logit - max_logit)``."""
    weight = compute_exp_nonpositive(get_primal(logit) - max_logit)
    return apply_chain_rule(logit, weight, weight)


def get_availability(logit: Scalar, max_logit: float) -> float:
    """Return 1 if a lapse can choose the option with `logit`, and otherwise 0."""
    return 1.0 if get_primal(logit) > max_logit - UNAVAILABLE_MARGIN else 0.0


def make_lapse_methods(
    lapse_index: int, option_counts: Sequence[int], count_columns: Sequence[int]
) -> dict[str, Callable]:
    """Return the choice methods, by name, for the lapse rate at `lapse_index` of `p`.

    Both sequences have an element for each column. A choice column's number of options is in the
    column at its element of `count_columns`. If that is -1, it is at most its `option_counts`.
    """
    max_counts = np.array(option_counts)
    count_indices = np.array(count_columns)

    def choose(task: TaskContext, name: str, logit: Scalar) -> int:
        if task.missed(name):
            return MISSED
        lapse = task._parameters[lapse_index]
        if task.simulating:
            task.write(name, task.random() < get_primal(compute_binary_probability(logit, lapse)))
        choice = get_element(task._values, task._get_column_index(name), task._trial_index)
        task.score_density(compute_binary_probability((2.0 * choice - 1.0) * logit, lapse))
        return int(choice) & 1

    def choose_among(task: TaskContext, name: str, logits: StateArray) -> int:
        if task.missed(name):
            return MISSED
        lapse = task._parameters[lapse_index]
        column = task._get_column_index(name)
        option_count = max_counts[column]
        if count_indices[column] >= 0:
            option_count = int(get_element(task._values, count_indices[column], task._trial_index))
        option_count = min(option_count, len(logits))
        max_logit = get_primal(logits[0])
        for option in range(1, option_count):
            max_logit = max(max_logit, get_primal(logits[option]))
        normalizer = 0.0
        available_count = 0.0
        for option in range(option_count):
            normalizer += compute_softmax_weight(logits[option], max_logit)
            available_count += get_availability(logits[option], max_logit)
        softmax_factor = (1.0 - lapse) / normalizer
        guess_probability = lapse / available_count
        if task.simulating:
            # Weighted reservoir sampling draws the option in one pass.
            total = 0.0
            for option in range(option_count):
                probability = get_primal(
                    softmax_factor * compute_softmax_weight(logits[option], max_logit)
                    + guess_probability * get_availability(logits[option], max_logit)
                )
                total += probability
                if not task.random() * total >= probability:
                    task.write(name, option)
        choice = task.read(name)
        task.score_density(
            softmax_factor * compute_softmax_weight(logits[choice], max_logit)
            + guess_probability * get_availability(logits[choice], max_logit)
        )
        return choice

    return {"choose": choose, "choose_among": choose_among}
