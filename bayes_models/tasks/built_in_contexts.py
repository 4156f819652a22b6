"""Protocols for the `task` argument of a model function, with the steps of each built-in task."""

from typing import Protocol

from ..utils.types import Scalar
from .context import Context, StateTable


class TwoStepContext(Context, Protocol):
    """The `task` argument of a model of `TwoStep`.

    Examples
    --------
    >>> def run(p: bm.tasks.ParameterValues, task: bm.tasks.TwoStepContext) -> None:
    ...     for _ in task:
    ...         task.choice1(p.bias)
    """

    def choice1(self, logit: Scalar) -> int:
        """Score or draw the first-stage choice.

        Parameters
        ----------
        logit : float
            Log-odds of option 1 against option 0.

        Returns
        -------
        int
            0, 1 or `bm.MISSED`.
        """

    def state(self, choice1: int) -> int:
        """Read or draw the second-stage state.

        Parameters
        ----------
        choice1 : int
            The first-stage choice, whose common state has the same index.

        Returns
        -------
        int
            0, 1 or `bm.MISSED`.
        """

    def choice2(self, logit: Scalar) -> int:
        """Score or draw the second-stage choice.

        Parameters
        ----------
        logit : float
            Log-odds of option 1 against option 0.

        Returns
        -------
        int
            0, 1 or `bm.MISSED`.
        """

    def reward(self, state: int, choice2: int) -> int:
        """Read or draw the reward.

        Parameters
        ----------
        state : int
            The second-stage state.
        choice2 : int
            The second-stage choice.

        Returns
        -------
        int
            0, 1 or `bm.MISSED`.
        """


class BanditContext(Context, Protocol):
    """The `task` argument of a model of `Bandit`.

    Examples
    --------
    >>> def run(p: bm.tasks.ParameterValues, task: bm.tasks.BanditContext) -> None:
    ...     logits = task.table(task.n_options(), 0.0)
    ...     for _ in task:
    ...         logits[0] = p.bias
    ...         task.choice(logits)
    """

    def n_options(self) -> int:
        """Return the subject's number of options.

        Returns
        -------
        int
            At least 2.
        """

    def choice(self, logits: StateTable) -> int:
        """Score or draw the choice. A simulation also draws its consequences.

        Parameters
        ----------
        logits : StateTable
            One logit per option.

        Returns
        -------
        int
            The option's index, or `bm.MISSED`.
        """

    def reward(self) -> float:
        """Return the reward of the current trial. Call this after `choice`.

        Returns
        -------
        float
            The reward, or NaN if it is missing.
        """

    def won(self, reward: float, previous_reward: float) -> float:
        """Classify a reward by the task's definition of a win.

        Parameters
        ----------
        reward : float
            The reward to classify.
        previous_reward : float
            The reward before it, which only `Dynamic` uses.

        Returns
        -------
        float
            1 for a win, 0 for a loss, or NaN if a required reward is missing.
        """


class DynamicContext(BanditContext, Protocol):
    """The `task` argument of a model of `Dynamic`: the steps of a bandit, and a state.

    Examples
    --------
    >>> def run(p: bm.tasks.ParameterValues, task: bm.tasks.DynamicContext) -> None:
    ...     logits = task.table(task.n_options(), 0.0)
    ...     for _ in task:
    ...         logits[0] = p.slope * task.state()
    ...         task.choice(logits)
    """

    def n_states(self) -> int:
        """Return the number of states.

        Returns
        -------
        int
            The task's `window` plus 1.
        """

    def is_increasing(self, option: int) -> int:
        """Return whether an option is an increasing one for this subject.

        Parameters
        ----------
        option : int
            The zero-based index of the option.

        Returns
        -------
        int
            1 for an increasing option, and 0 for a decreasing one.
        """

    def state(self) -> int:
        """Return the state in which the current choice is made.

        Returns
        -------
        int
            From 0 to `window`. It may be `bm.MISSED` on a trial without a choice.
        """

    def next_state(self) -> int:
        """Return the state that the current choice led to. Call this after `choice`.

        Returns
        -------
        int
            From 0 to `window`, or `bm.MISSED` if the data do not show it.
        """


class ChoiceRTContext(Context, Protocol):
    """The `task` argument of a model of `ChoiceRT`.

    Examples
    --------
    >>> def run(p: bm.tasks.ParameterValues, task: bm.tasks.ChoiceRTContext) -> None:
    ...     for _ in task:
    ...         task.respond(p.v, p.a, 0.5, p.t)
    """

    def respond(
        self,
        v: Scalar,
        a: Scalar,
        z: Scalar,
        t: Scalar,
        sv: Scalar = 0.0,
        sz: Scalar = 0.0,
        st: Scalar = 0.0,
        contaminant: Scalar = 0.0,
    ) -> int:
        """Score or draw a response and its RT from a diffusion process with unit noise.

        Parameters
        ----------
        v : float
            Drift rate toward the upper boundary, per second.
        a : float
            Distance between the boundaries.
        z : float
            Start point, from the lower (0) to the upper (1) boundary.
        t : float
            Non-decision time, in seconds.
        sv : float, default 0
            Standard deviation of the drift rate between trials.
        sz : float, default 0
            Range of start points about `z`, as a proportion of `a`.
        st : float, default 0
            Range of non-decision times from `t` upward, in seconds.
        contaminant : float, default 0
            Probability that the trial is a guess or a lapse.

        Returns
        -------
        int
            1 for the upper boundary, 0 for the lower, or `bm.MISSED` for a time-out or a trial
            without an RT.
        """


class IntertemporalContext(ChoiceRTContext, Protocol):
    """The `task` argument of a model of `Intertemporal`. The upper boundary is the later option.

    Read the offer with `read`, from the columns ``amount_sooner``, ``delay_sooner``,
    ``amount_later`` and ``delay_later``. Delays are in days.

    Examples
    --------
    >>> def run(p: bm.tasks.ParameterValues, task: bm.tasks.IntertemporalContext) -> None:
    ...     for _ in task:
    ...         task.choice(p.bias - p.slope * task.read("delay_later"))
    """

    def choice(self, logit: Scalar) -> int:
        """Score or draw the choice without its RT.

        Parameters
        ----------
        logit : float
            Log-odds of the later option.

        Returns
        -------
        int
            1 for the later option, 0 for the sooner, or `bm.MISSED`.
        """
