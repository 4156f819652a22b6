"""The HYBRID model of Worthy et al. (2014)."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Literal

from ...errors import ModelError
from ...kernel.context import MISSED
from ...kernel.trial_matrix import TrialMatrix
from ...tasks.base import Task
from ...tasks.built_in_contexts import DynamicContext
from ...tasks.context import ParameterValues, StateTable
from ...tasks.dynamic.schedules import compute_state_slope
from ...tasks.dynamic.task import Dynamic
from ...utils.types import Scalar
from ..base import Model
from ..common import ALPHA, BETA, OMEGA, STICKINESS
from ..parameters import Derived, Parameter

type Slope = float | Literal["schedule"]

# This maps the label of each reading of Equation 8 to its (gain, slope).
READINGS: dict[str, tuple[float, Slope]] = {
    "5 × reward, as printed": (5, 0),
    "reward": (1, 0),
    "reward + schedule's slope": (1, "schedule"),
}


class Hybrid(Model):
    """Worthy et al.'s HYBRID: learnt transitions and learnt rewards, mixed by omega.

    After action a in state s pays r and leads to s'::

        T(s,a,.) <- (1 - eta) T(s,a,.) + eta onehot(s')
        Q(s,a)   <- Q(s,a) + alpha (r - Q(s,a))
        Q(x,a)   <- Q(x,a) + theta (gain r + slope (x - s) - Q(x,a))    for every other state x
        M(s,a)    = sum over x in {s-1, s, s+1} of T(s,a,x) max_b Q(x,b)
        P(a)      = softmax of beta (omega M + (1 - omega) Q) + stickiness [a was chosen last]

    The third line is the paper's Equation 8, which may be misprinted. Its three readings are
    ``Hybrid()``, ``Hybrid(gain=1)`` and ``Hybrid(gain=1, slope=5)``. Estimates of omega depend
    strongly on the reading, so `alternatives` holds the other readings.

    Parameters
    ----------
    gain : float, default 5
        The factor on the reward that generalises to other states. The paper prints 5; 1 is plain
        generalisation.
    slope : float or "schedule", default 0
        How much more the subject expects an option to pay for each higher state, in the unit of
        the rewards. "schedule" takes the task's true slope, which is 5 points in the paper.
    initial_value : float, optional
        The initial Q, in the unit of the rewards. By default it is 0. With ``gain=1`` the default
        is the largest reward, because from 0 many subjects would only ever choose one option.
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Raises
    ------
    ModelError
        If `gain`, `slope` or `initial_value` is not a finite number or another allowed value.

    Examples
    --------
    >>> list(bm.models.Hybrid(gain=1, slope=5).alternatives)
    ['5 × reward, as printed', 'reward']
    """

    gain: float = 5
    slope: Slope = 0
    initial_value: float | None = None

    tasks = (Dynamic,)
    citation = (
        "Worthy, Cooper, Byrne, Gorlick & Maddox (2014). State-based versus reward-based "
        "motivation in younger and older adults."
    )
    parameters = (
        Parameter("eta", "logit", "learning rate of transitions", symbol="η"),
        ALPHA,
        Parameter("theta", "logit", "generalisation to other states", symbol="θ"),
        OMEGA,
        BETA,
        STICKINESS,
    )
    derived = (
        Derived("pi", lambda p: p.stickiness / p.beta, "perseveration", symbol="π", unit="reward"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        numbers = {
            "gain": self.gain,
            "slope": 0 if self.slope == "schedule" else self.slope,
            "initial_value": 0 if self.initial_value is None else self.initial_value,
        }
        for name, value in numbers.items():
            if not isinstance(value, Real) or not math.isfinite(value):
                alternative = ' or "schedule"' if name == "slope" else ""
                raise ModelError(f"{name}= must be a finite number{alternative}; got {value!r}.")

    @property
    def alternatives(self) -> dict[str, Model]:
        # The value of a numeric slope depends on the unit, so any nonzero slope is one reading.
        return {
            label: replace(self, gain=gain, slope=slope)
            for label, (gain, slope) in READINGS.items()
            if (gain, bool(slope)) != (self.gain, bool(self.slope))
        }

    def remarks(self, task: Task) -> list[str]:
        return ["Estimates of ω depend on how Worthy et al.'s Equation 8 is read (gain and slope)."]

    def constants(self, rows: TrialMatrix) -> Mapping[str, float]:
        default_value = rows["largest_reward"][0] if self.gain == 1 else 0
        return {
            "gain": self.gain,
            "slope": compute_state_slope(rows) if self.slope == "schedule" else self.slope,
            "initial_value": default_value if self.initial_value is None else self.initial_value,
        }

    @staticmethod
    def run(p: ParameterValues, task: DynamicContext) -> None:
        state_count = task.n_states()
        option_count = task.n_options()
        q = task.narrow_table((state_count, option_count), p.initial_value)
        # The last axis holds the probabilities of moving to s - 1, s and s + 1.
        t = task.narrow_table((state_count, option_count, 3), 1 / 3)
        for a in range(option_count):
            t[0, a, 0] = t[state_count - 1, a, 2] = 0.0
            t[0, a, 1] = t[0, a, 2] = t[state_count - 1, a, 0] = t[state_count - 1, a, 1] = 0.5
        m = task.narrow_table(option_count, 0.0)
        logits = task.table(option_count, 0.0)
        previous_choice = MISSED
        for _ in task:
            s = max(task.state(), 0)  # A missed trial may have no state.
            value_below = compute_state_value(q, max(s - 1, 0))
            current_value = compute_state_value(q, s)
            value_above = compute_state_value(q, min(s + 1, state_count - 1))
            for a in range(option_count):
                m[a] = (
                    t[s, a, 0] * value_below + t[s, a, 1] * current_value + t[s, a, 2] * value_above
                )
                hybrid_value = q[s, a] + p.omega * (m[a] - q[s, a])
                logits[a] = p.beta * hybrid_value + p.stickiness * (a == previous_choice)
            a = task.choice(logits)
            if a == MISSED:
                continue
            previous_choice = a
            task.record("model_based_value", m[a])
            task.record("model_free_value", q[s, a])

            if task.next_state() != MISSED:
                transition_index = task.next_state() - s + 1
                task.record("state_prediction_error", 1 - t[s, a, transition_index])
                for x in range(3):
                    t[s, a, x] *= 1 - p.eta
                t[s, a, transition_index] += p.eta

            r = task.reward()
            if not math.isnan(r):
                task.record("prediction_error", r - q[s, a])
                updated_value = q[s, a] + p.alpha * (r - q[s, a])
                retention = 1 - p.theta
                increment = p.theta * (p.gain * r - p.slope * s)
                increment_per_state = p.theta * p.slope
                for x in range(state_count):
                    q[x, a] = retention * q[x, a] + increment
                    increment = increment + increment_per_state
                q[s, a] = updated_value


def compute_state_value(q: StateTable, state: int) -> Scalar:
    """Return the maximum of `q`, of shape (state, option), over the options in `state`."""
    max_value = q[state, 0]
    for option in range(1, q.shape[1]):
        max_value = max(max_value, q[state, option])
    return max_value
