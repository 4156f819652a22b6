"""The base class of tasks: their columns, validation, environment and signatures."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..kernel.trial_matrix import TrialMatrix
from ..utils.config import FrozenConfig
from ..utils.labels import are_similar_headers
from ..utils.types import BoolArray, FloatArray, IndexArray, Json
from .builder import DataBuilder
from .columns import BinaryChoice, Choice, Column, Hidden, Number
from .steps import step

type Signatures = dict[tuple[str, str], FloatArray]

# A step that scores a choice with its RT records the choice's own term under this name.
CHOICE_LOG_LIKELIHOOD = "choice_log_likelihood"

# This maps a column name and a mask of rows to their location in the input, for an error message.
type LocationFormatter = Callable[[str, BoolArray], str]


class QualityMeasure(NamedTuple):
    """Each subject's value of a measure, a mask of the outliers, and the text of their flag."""

    values: FloatArray
    is_flagged: BoolArray
    description: str


@dataclass(frozen=True)
class ColumnPreset:
    """Another package's file format, which needs no mapping and has its rows in trial order."""

    name: str
    headers: tuple[str, ...]  # These headers identify the format.
    columns: Mapping[str, str]  # This maps each canonical column name to the source header.
    settings: Json = field(default_factory=dict)


class Task(FrozenConfig):
    """The base class of experiments, which define `columns`, steps and annotated settings.

    Attributes
    ----------
    name : str
        The name in messages and saved fits. By default, the name of the class.
    columns : tuple of Choice, Number or Hidden
        The columns that a model can read.
    ordered : bool
        Whether trial order matters, so that the data need a ``trial`` column.
    default_trial_count : int
        The number of trials per subject in a `Design`.

    Examples
    --------
    >>> class Gamble(bm.Task):
    ...     ordered = False
    ...     columns = (bm.Number("gain"), bm.Number("loss"), bm.Choice("accepted"))
    ...     @bm.step
    ...     def decide(task, logit):
    ...         return task.choose("accepted", logit)
    >>> task = Gamble()
    """

    name: ClassVar[str] = "task"
    columns: ClassVar[tuple[Column, ...]] = ()
    ordered: ClassVar[bool] = True
    default_trial_count: ClassVar[int] = 100
    # These outcome columns hold response times.
    timings: ClassVar[tuple[str, ...]] = ()
    # The name that models of response times give to their proportion of guesses.
    lapse_parameter: ClassVar[str] = ""
    # The `inspect` command detects the task by these columns.
    identifying_columns: ClassVar[tuple[str, ...]] = ()
    # These settings describe a file's labels and units.
    file_settings: ClassVar[tuple[str, ...]] = ()
    presets: ClassVar[tuple[ColumnPreset, ...]] = ()
    # `complete` derives the task's columns from these other input columns.
    sources: ClassVar[tuple[str, ...]] = ()
    # If True, `prepare` runs even after encoding has reported errors.
    prepares_invalid_trials: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__

    @property
    def file_columns(self) -> list[Number | Choice | BinaryChoice]:
        """The columns that an input file holds."""
        return [column for column in self.columns if not isinstance(column, Hidden)]

    @property
    def outcomes(self) -> list[str]:
        """The names of the file columns that a simulation draws."""
        return [column.name for column in self.file_columns if column.outcome]

    @property
    def simulated_columns(self) -> list[str]:
        """The names of the columns that a simulation writes: outcomes and hidden state."""
        return [column.name for column in self.columns if column.outcome]

    @property
    def steps(self) -> dict[str, Callable]:
        """The function of each step, by name."""
        members = inspect.getmembers_static(type(self), lambda member: isinstance(member, step))
        return {name: member.__func__ for name, member in members}

    def allocate_trial_matrix(self, starts: IndexArray) -> TrialMatrix:
        """Allocate a matrix that has every column of the task, filled with NaN.

        Parameters
        ----------
        starts : ndarray of shape (subject_count + 1,)
            The index of each subject's first trial, followed by the total number of trials.

        Returns
        -------
        TrialMatrix

        Examples
        --------
        >>> len(data.task.allocate_trial_matrix(np.array([0, 5, 10])))
        10
        """
        names = ["trial"]
        for column in self.columns:
            names += column.names if isinstance(column, Hidden) else [column.name]
        return TrialMatrix(tuple(names), np.full((len(names), starts[-1]), np.nan), starts)

    @property
    def positive_labels(self) -> dict[str, object]:
        """The declared label that means 1 in each binary choice column, or None."""
        return {
            column.name: getattr(self, column.setting)
            for column in self.columns
            if isinstance(column, BinaryChoice)
        }

    @property
    def simulation_settings(self) -> Json:
        """The file settings that describe a simulated table, which has default labels and units."""
        return {name: getattr(type(self), name) for name in self.file_settings}

    def complete(
        self, trials: pd.DataFrame, describe: LocationFormatter, notes: list[str]
    ) -> pd.DataFrame:
        """Derive the columns that the input holds in another form.

        Parameters
        ----------
        trials : DataFrame
            The input, with canonical column names.
        describe : callable
            Formats the location of a column name and a mask of rows, for an error message.
        notes : list of str
            Receives a sentence on each derived column.

        Returns
        -------
        DataFrame
            `trials` with the derived columns.

        Examples
        --------
        >>> trials = data.task.complete(data.trials, lambda name, mask: name, [])
        """
        return trials

    def quality(self, rows: TrialMatrix) -> Mapping[str, QualityMeasure]:
        """Compute task-specific measures for `Data.quality`.

        Parameters
        ----------
        rows : TrialMatrix
            The encoded trials.

        Returns
        -------
        mapping of str to tuple
            For each measure, the subjects' values, a mask of the outliers, and the flag's text.

        Examples
        --------
        >>> list(data.task.quality(data.rows))
        ['common']
        """
        return {}

    def prepare(self, draft: DataBuilder) -> None:
        """Validate constraints between columns, and fill in hidden columns.

        Parameters
        ----------
        draft : DataBuilder
            The data being read. Call ``draft.refuse(column, where, problem)`` to report an error,
            and ``draft.set({...})`` to set columns.

        Examples
        --------
        >>> class Gamble(bm.Task):
        ...     def prepare(self, draft):
        ...         draft.refuse("gain", draft.rows["gain"] < 0, "a gain must be at least 0.")
        """

    def resembles_column(self, builder: DataBuilder, header: str, name: str) -> bool:
        """Return whether an unused input column could be an absent optional column.

        Parameters
        ----------
        builder : DataBuilder
            The data being read.
        header : str
            The header of the unused column.
        name : str
            The name of the absent column.

        Returns
        -------
        bool

        Examples
        --------
        >>> class Gamble(bm.Task):
        ...     def resembles_column(self, builder, header, name):
        ...         return name in header.lower()
        """
        return are_similar_headers(header, name)

    def find_censored_trials(self, trial_matrix: TrialMatrix) -> BoolArray:
        """Find the skipped trials that seem to have exceeded an undeclared deadline.

        Parameters
        ----------
        trial_matrix : TrialMatrix
            The encoded trials.

        Returns
        -------
        ndarray of bool, of shape (trial_count,)

        Examples
        --------
        >>> is_censored = data.task.find_censored_trials(data.rows)
        """
        return np.zeros(len(trial_matrix), dtype=bool)

    def design(
        self, rows: TrialMatrix, people: pd.DataFrame, generator: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        """Generate the columns, other than outcomes, for a simulation from a `Design`.

        Parameters
        ----------
        rows : TrialMatrix
            The trials to fill in.
        people : DataFrame
            One row per subject.
        generator : numpy.random.Generator
            The source of random numbers.

        Returns
        -------
        mapping of str to array_like
            A scalar, or an array of shape (trial_count,), for each column.

        Examples
        --------
        >>> data.task.design(data.rows, data.subjects, np.random.default_rng(0))
        {'common_probability': 0.7}
        """
        return {}

    def environment(
        self, rows: TrialMatrix, generator: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        """Draw the hidden columns that change with each simulation, such as payoffs.

        Parameters
        ----------
        rows : TrialMatrix
            The encoded trials.
        generator : numpy.random.Generator
            The source of random numbers.

        Returns
        -------
        mapping of str to array_like
            A scalar, or an array of shape (trial_count,), for each column.

        Examples
        --------
        >>> payoffs = data.task.environment(data.rows, np.random.default_rng(0))
        """
        return {}

    def scales(self, rows: TrialMatrix) -> Mapping[str, float]:
        """Compute the hidden columns that summarise outcomes. A forecast uses early trials only.

        Parameters
        ----------
        rows : TrialMatrix
            The encoded trials.

        Returns
        -------
        mapping of str to float

        Examples
        --------
        >>> scales = data.task.scales(data.rows)
        """
        return {}

    def simulation_notes(self, rows: TrialMatrix) -> list[str]:
        """Return the notes that accompany a simulation of these trials.

        Parameters
        ----------
        rows : TrialMatrix
            The encoded trials.

        Returns
        -------
        list of str

        Examples
        --------
        >>> notes = data.task.simulation_notes(data.rows)
        """
        return []

    def curves(self) -> dict[str, pd.DataFrame]:
        """Return the reward schedules that `plot_schedules` draws.

        Returns
        -------
        dict of str to DataFrame
            For each panel, a table with one column per line.

        Examples
        --------
        >>> list(bm.tasks.Dynamic().curves())
        ['increasing-optimal', 'decreasing-optimal']
        """
        return {}

    def takes_median(self, signature: str) -> bool:
        """Return whether a signature is aggregated over subjects by the median, not the mean.

        Parameters
        ----------
        signature : str
            The name of the signature.

        Returns
        -------
        bool

        Examples
        --------
        >>> data.task.takes_median("stay probability")
        False
        """
        return False

    def compute_trial_measures(self, rows: TrialMatrix) -> Mapping[str, FloatArray]:
        """Compute the measures of each trial that ``check(by=...)`` averages.

        Parameters
        ----------
        rows : TrialMatrix
            The encoded trials.

        Returns
        -------
        mapping of str to ndarray
            An array of shape (trial_count,) for each measure, with NaN where it does not apply.
            By default there are none, and the check uses the choices and the other outcomes.

        Examples
        --------
        >>> stays = data.task.compute_trial_measures(data.rows)["stay (rewarded, rare)"]
        """
        return {}

    def signatures(self, rows: TrialMatrix) -> Signatures:
        """Compute the summary statistics that predictive checks compare.

        Parameters
        ----------
        rows : TrialMatrix
            The encoded trials.

        Returns
        -------
        dict of (str, str) to ndarray
            An array of shape (subject_count,) for each (signature, condition). By default, the
            proportion of each choice and the mean of each other outcome.

        Examples
        --------
        >>> stays = data.task.signatures(data.rows)["stay probability", "rewarded, common"]
        """
        signatures: Signatures = {}
        for column in self.file_columns:
            values = rows[column.name]
            if isinstance(column, Choice):
                for option in range(column.options or 0):
                    proportion = rows.average_by_subject(
                        1.0 * (values == option), ~np.isnan(values)
                    )
                    signatures[f"share of {column.name}", f"option {option + 1}"] = proportion
            elif column.outcome:
                signatures[f"mean {column.name}", "all trials"] = rows.average_by_subject(values)
        return signatures
