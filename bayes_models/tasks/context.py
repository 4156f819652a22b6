"""Protocols for the arguments `p` and `task` of a model function.

They serve editors and type checkers. The kernel supplies the objects, and ignores annotations.
"""

from collections.abc import Iterator
from typing import Any, Protocol

from ..utils.types import Scalar

# An integer column is read as an int, and any other as a float. The name decides, not the type.
type ColumnValue = Any


class ParameterValues(Protocol):
    """One subject's parameters on the natural scale, and the model's constants.

    Examples
    --------
    >>> def compute_model_based_weight(p: bm.tasks.ParameterValues) -> float:
    ...     return p.beta1 * p.omega
    """

    def __getattr__(self, name: str) -> Scalar:
        """Return the parameter or constant `name`."""

    def __getitem__(self, index: int, /) -> Scalar:
        """Return the parameter at `index`, in the order of the model's `parameters`."""


class StateTable(Protocol):
    """A mutable array of numbers that may depend on parameters. Negative indices are errors.

    Examples
    --------
    >>> def update_value(q: bm.tasks.StateTable, choice: int, reward: float) -> None:
    ...     q[choice] += 0.1 * (reward - q[choice])
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    def __len__(self) -> int:
        """Return the length of the first axis."""

    def __getitem__(self, index: int | tuple[int, ...], /) -> Scalar:
        """Return the element at `index`, which has one integer per axis."""

    def __setitem__(self, index: int | tuple[int, ...], value: Scalar, /) -> None:
        """Set the element at `index` to `value`."""


class Context(Protocol):
    """The `task` argument of a model function or a step: one pass over a subject's trials.

    Every task has these members. To describe a custom task, subclass this protocol and add a
    method for each step.

    Attributes
    ----------
    simulating : bool
        Whether outcomes are being drawn. Otherwise the observed outcomes are scored.
    recording : bool
        Whether the values passed to `record` are stored.

    Examples
    --------
    >>> from typing import Protocol
    >>> class GambleContext(bm.tasks.Context, Protocol):
    ...     def decide(self, logit: float) -> int: ...
    """

    simulating: bool
    recording: bool

    def __iter__(self) -> Iterator[int]:
        """Iterate over the subject's trial indices, from 0. A model function does so once."""

    def table(self, shape: int | tuple[int, ...], initial: Scalar) -> StateTable:
        """Allocate an array whose elements may depend on parameters.

        Parameters
        ----------
        shape : int or tuple of int
            Length of each axis.
        initial : float
            Initial value of every element.

        Returns
        -------
        StateTable
            The array, which is indexed with one integer per axis.
        """

    def narrow_table(self, shape: int | tuple[int, ...], initial: Scalar) -> StateTable:
        """Allocate a faster array for values that depend only on the first four parameters.

        Parameters
        ----------
        shape : int or tuple of int
            Length of each axis.
        initial : float
            Initial value of every element.

        Returns
        -------
        StateTable
            The array, which is indexed with one integer per axis.
        """

    def record(self, name: str, value: Scalar) -> None:
        """Store a latent value of the current trial for `Fit.latents`.

        Parameters
        ----------
        name : str
            Name of the latent variable, as a string literal.
        value : float
            Value on the current trial.
        """

    def read(self, name: str, lag: int = 0) -> ColumnValue:
        """Read a column on the current trial or an earlier one.

        Parameters
        ----------
        name : str
            Name of one of the task's columns.
        lag : int, default 0
            Number of trials before the current one.

        Returns
        -------
        int or float
            The value. A missing value is `bm.MISSED` in an integer column, and NaN in any other.
        """

    def read_nth(self, name: str, index: int) -> float:
        """Read one of a set of columns, such as the payoff of each option.

        Parameters
        ----------
        name : str
            Name of a `bm.Hidden` column that has a `count`.
        index : int
            Index in the set, from 0.

        Returns
        -------
        float
            The value on the current trial.
        """

    def missed(self, name: str) -> bool:
        """Return whether the observed data lack a value on the current trial.

        Parameters
        ----------
        name : str
            Name of the column.

        Returns
        -------
        bool
            True if the value is missing, in which case a simulation should omit it too.
        """

    def write(self, name: str, value: Scalar) -> None:
        """Set a column on the current trial. Call this only under ``if task.simulating``.

        Parameters
        ----------
        name : str
            Name of the column.
        value : float
            Simulated value.
        """

    def random(self) -> float:
        """Draw a random number. Call this only under ``if task.simulating``.

        Returns
        -------
        float
            A uniform variate in [0, 1).
        """

    def choose(self, name: str, logit: Scalar) -> int:
        """Score or draw a choice between two options.

        Parameters
        ----------
        name : str
            Name of the choice column.
        logit : float
            Log-odds of option 1 against option 0.

        Returns
        -------
        int
            0, 1 or `bm.MISSED`.
        """

    def choose_among(self, name: str, logits: StateTable) -> int:
        """Score or draw a softmax choice among any number of options.

        Parameters
        ----------
        name : str
            Name of the choice column.
        logits : StateTable
            One logit per option.

        Returns
        -------
        int
            The option's index, or `bm.MISSED`.
        """

    def score(self, log_probability: Scalar, outcomes: int = 1) -> None:
        """Add a term to the log-likelihood, for an outcome that `choose` does not cover.

        Parameters
        ----------
        log_probability : float
            Log-probability or log-density of the outcome.
        outcomes : int, default 1
            Number of outcomes that the term accounts for.
        """

    def score_density(self, density: Scalar, outcomes: int = 1) -> None:
        """Add the log of `density` to the log-likelihood. This is faster than `score`.

        Parameters
        ----------
        density : float
            Probability or density of the outcome.
        outcomes : int, default 1
            Number of outcomes that the term accounts for.
        """
