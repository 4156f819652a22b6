"""Batched evaluation of the binary choices that `task.choose` defers."""

from numba.extending import register_jitable

from ..utils.types import FloatArray, Scalar
from .deferred import DeferredBuffer
from .numba_types.dual import REASSOCIATE, apply_chain_rule
from .numba_types.math import JIT_OPTIONS, compute_exp_nonpositive

BATCH_SIZE = 64
# The scalars are the logits. The floats are four arrays of BATCH_SIZE elements.
CHOICE_BUFFER = DeferredBuffer("choice", BATCH_SIZE, scalars_per_term=1, floats_per_term=4)
# These are the offsets of the arrays that follow the logits' primal values.
CHOICES, NORMALIZERS, TRIAL_INDICES = range(BATCH_SIZE, 4 * BATCH_SIZE, BATCH_SIZE)
LOG_WEIGHTS = CHOICES  # The log weights overwrite the choices.


@register_jitable(**JIT_OPTIONS | {"forceinline": False, "fastmath": set(REASSOCIATE)})
def evaluate_choice_batch(
    logits: FloatArray, floats: FloatArray, choice_count: int
) -> tuple[Scalar, float]:
    """Return the log weight and normalizer of the first `choice_count` pending choices.

    Their joint probability is `exp(log_weight) / normalizer`. On return, `floats` has the
    corresponding values of each choice at the offsets LOG_WEIGHTS and NORMALIZERS.
    """
    # The loop bodies are short so that the processor can overlap several iterations.
    for index in range(choice_count):
        floats[NORMALIZERS + index] = compute_exp_nonpositive(-abs(floats[index]))
    for index in range(choice_count):
        sign = 2.0 * floats[CHOICES + index] - 1.0
        odds = floats[NORMALIZERS + index]
        margin = sign * floats[index]
        # The derivative with respect to the logit overwrites the logit's primal value.
        floats[index] = sign * (odds if margin > 0 else 1.0) / (1.0 + odds)
        floats[LOG_WEIGHTS + index] = 0.0 if margin > 0 else margin
        floats[NORMALIZERS + index] = 1.0 + odds
    # LLVM vectorizes these reductions only if they are in a separate loop.
    log_weight = 0.0
    normalizer = 1.0
    for index in range(choice_count):
        log_weight += floats[LOG_WEIGHTS + index]
        normalizer *= floats[NORMALIZERS + index]
    # Two accumulators halve the length of the dependency chain.
    even_sum = odd_sum = apply_chain_rule(logits[0], 0.0, 0.0)
    for index in range(0, choice_count - 1, 2):
        even_sum += apply_chain_rule(logits[index], 0.0, floats[index])
        odd_sum += apply_chain_rule(logits[index + 1], 0.0, floats[index + 1])
    if choice_count % 2:
        even_sum += apply_chain_rule(logits[choice_count - 1], 0.0, floats[choice_count - 1])
    return log_weight + even_sum + odd_sum, normalizer
