"""The class `Data`, which holds the validated trials and subjects of one task."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike

import numpy as np
import pandas as pd

from ..errors import DataError
from ..kernel.trial_matrix import SESSION_LENGTH, TrialMatrix
from ..table import Table, disable_mathjax
from ..tasks.base import Task
from ..tasks.confirmations import Confirmations
from ..utils.labels import to_categorical
from ..utils.messages import format_count
from ..utils.notes import is_simulated
from ..utils.types import IndexArray, Json
from .coding import CodingOptions
from .edits import Snapshot, reconcile_tables
from .groups import ALL_SUBJECTS_LABEL
from .quality import compute_quality, find_incomplete_trials
from .recoding import recode_tables, replace_notes, restore_design_columns
from .selection import SubjectIds, make_exclusion_notes, resolve_ids
from .sorting import Learning
from .stored_settings import StoredSettings, find_changed_settings
from .writing import write_csv

MAX_DISPLAYED_SUBJECTS = 200


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """The validated trials and subjects of one task, as returned by `read` or `simulate`.

    An edit of `trials` or `subjects` is validated like a file when the data are next used.

    Attributes
    ----------
    task : Task
        The task, with its settings.
    trials : DataFrame
        One row per trial, in the order, labels and units of the input.
    subjects : DataFrame
        One row per subject, indexed by subject ID.
    source : str
        The name of the input, as shown in headings.
    notes : tuple of str
        How the input was interpreted.
    truth : DataFrame or None
        For simulated data, each subject's true parameters.

    Examples
    --------
    >>> age_groups = data.subjects["age_group"]
    >>> mean_rewards = data.trials.groupby("subject")["reward"].mean()
    """

    task: Task
    trials: pd.DataFrame
    subjects: pd.DataFrame
    rows: TrialMatrix  # This is the kernel's input. `require_data` updates it after an edit.
    order: IndexArray  # `rows` encodes `trials.iloc[order]`.
    source: str
    notes: tuple[str, ...] = ()
    truth: pd.DataFrame | None = None
    true_population: pd.DataFrame | None = None
    # Re-encoding uses these keys: learning, confirm, age_groups, derived_columns, listed_columns
    # (those of the subjects table) and coding_notes (those that depend on the set of subjects).
    read_options: Json = field(default_factory=dict)
    _snapshot: Snapshot | None = None

    def __post_init__(self) -> None:
        # `replace` passes the snapshot on, so a replaced table counts as an edit of the old one.
        if self._snapshot is None or self._snapshot.rows is not self.rows:
            snapshot = Snapshot(self.rows, self.trials.copy(), self.subjects.copy())
            object.__setattr__(self, "_snapshot", snapshot)

    @property
    def simulated(self) -> bool:
        """Whether the data are simulated."""
        return self.truth is not None or is_simulated(self.notes)

    @property
    def parts(self) -> dict[str, Data]:
        """The data by task label, as in a joint fit. A single task has the label ""."""
        return {"": self}

    @property
    def confirmations(self) -> Confirmations:
        """The values and columns that `read(confirm=...)` declared genuine."""
        return Confirmations(self.read_options.get("confirm", {}))

    @property
    def extra_columns(self) -> list[str]:
        """The columns that a model reads from these data, although the task does not have them."""
        return [x for x in self.read_options.get("extra_columns", []) if x in self.rows.names]

    @property
    def _learning(self) -> Learning | None:
        return self.read_options.get(
            "learning", "restart" if SESSION_LENGTH in self.rows.names else None
        )

    def copy(self) -> Data:
        """Return a copy that later edits of `trials` or `subjects` do not affect.

        Returns
        -------
        Data
            The independent copy.

        Examples
        --------
        >>> edited = data.copy()
        >>> edited.subjects["site"] = "north"
        """
        return replace(
            self, trials=self.trials.copy(deep=False), subjects=self.subjects.copy(deep=False)
        )

    def _apply_edits(self) -> Data:
        """Return a copy whose `rows` encode the current `trials` and `subjects`."""
        snapshot = self._snapshot
        assert snapshot is not None
        if self.trials.equals(snapshot.trials) and self.subjects.equals(snapshot.subjects):
            return self.copy()
        edited = reconcile_tables(
            self.trials, self.subjects, snapshot, self.task, self.read_options
        )
        data = replace(self, read_options=edited.read_options)
        age_groups = edited.read_options.get("age_groups")
        return data._recode_tables(edited.trials, edited.subjects, self.confirmations, age_groups)

    def _recode_tables(
        self,
        trials: pd.DataFrame,
        subjects: pd.DataFrame,
        confirmations: Confirmations,
        age_groups: Mapping[str, float] | None = None,
    ) -> Data:
        """Return the data that reading `trials` and `subjects` with the same settings gives."""
        options = CodingOptions(
            confirmations=confirmations, age_groups=age_groups, learning=self._learning
        )
        builder = recode_tables(trials, subjects, self.task, options)
        rows = builder.rows
        if self.simulated:
            assert self._snapshot is not None
            old_labels = self._snapshot.trials.index[self.order]
            rows = restore_design_columns(builder, self.task, self.rows, old_labels)
        outdated_notes = self.read_options.get("coding_notes")
        notes = self.notes
        read_options = self.read_options
        if outdated_notes is not None and set(outdated_notes) <= set(notes):
            notes = replace_notes(notes, outdated_notes, builder.notes)
            read_options = {**read_options, "coding_notes": builder.notes}
        index = builder.subjects.index
        column_order = dict.fromkeys([*self.subjects, *builder.subjects])
        return replace(
            self,
            trials=builder.trials,
            subjects=builder.subjects.filter(column_order),
            rows=rows,
            order=builder.order,
            notes=notes,
            truth=None if self.truth is None else self.truth.reindex(index),
            read_options=read_options,
        )

    def select_subjects(self, ids: SubjectIds) -> Data:
        """Return the data that reading only the trials of the subjects `ids` would give.

        Parameters
        ----------
        ids : list, DataFrame or Series
            Subject IDs, a table indexed by them, or a Boolean Series indexed by them.

        Returns
        -------
        Data
            The subset, with recomputed prior scales and notes. No exclusion is recorded.

        Raises
        ------
        DataError
            If `ids` is empty or has an ID that is not in the data.

        Examples
        --------
        >>> subset = data.select_subjects(data.subjects.index[:3])
        >>> len(subset.subjects)
        3
        """
        data = self._apply_edits()
        selected_ids = resolve_ids(ids, data.subjects.index)
        if selected_ids.empty:
            raise DataError("The selection of subjects is empty, which would exclude everyone.")
        trials = data.trials[data.trials["subject"].isin(selected_ids).to_numpy()]
        subjects = data.subjects[data.subjects.index.isin(selected_ids)]
        # Subject columns that were derived from the trials are recomputed.
        listed_names = data.read_options.get("listed_columns", subjects.columns)
        subjects = subjects.drop(columns=trials.columns.difference(listed_names), errors="ignore")
        return data._recode_tables(trials, subjects, replace(data.confirmations, covers_all=True))

    def without(self, people: SubjectIds) -> Data:
        """Return the data without the subjects `people`, with a note that names them.

        Parameters
        ----------
        people : list, DataFrame or Series
            As for `select_subjects`. A table's column `reason` goes into the notes and the report.

        Returns
        -------
        Data
            The data that reading only the other subjects' trials would give.

        Raises
        ------
        DataError
            If `people` has an ID that is not in the data, or has every ID.

        Examples
        --------
        >>> remaining = data.without(data.subjects.index[0])
        """
        data = self._apply_edits()
        ids = resolve_ids(people, data.subjects.index)
        data = data.select_subjects(data.subjects.index.difference(ids))
        return replace(data, notes=(*data.notes, *make_exclusion_notes(people, ids)))

    def quality(self) -> Table:
        """Compute each subject's proportions of missed trials, one-sided choices and fast RTs.

        Returns
        -------
        Table
            One row per subject. The column `flags` names the measures that are out of range.

        Raises
        ------
        DataError
            If `trials` or `subjects` has an invalid edit.

        Examples
        --------
        >>> quality = data.quality()
        >>> flagged = quality[quality["flags"] != ""]
        """
        data = self._apply_edits()
        return compute_quality(data.task, data.rows, data.trials, data.order, data.subjects.index)

    def write(self, path: str | PathLike) -> None:
        """Write one CSV file from which `read`, with only the task specified, restores the data.

        The file has one row per trial, including the subject's columns. Task settings and group
        orders that differ from the defaults are stored in the column `read_settings`.

        Parameters
        ----------
        path : str or path-like
            The file to write or replace.

        Raises
        ------
        DataError
            If `trials` or `subjects` has an invalid edit.

        Examples
        --------
        >>> data.write("trials.csv")
        >>> restored = bm.read("trials.csv", "two_step")
        """
        data = self._apply_edits()
        settings = StoredSettings(
            data.task.name,
            find_changed_settings(data.task),
            data._learning,
            data.confirmations.by_column,
        )
        task_names = [name for name in data.rows.names if name not in data.extra_columns]
        write_csv(path, data.trials, data.subjects, task_names, settings)

    def describe(self) -> Table:
        """Count the subjects and trials in each age group.

        Returns
        -------
        Table
            One row per age group, with notes on how the data were read.

        Raises
        ------
        DataError
            If `trials` or `subjects` has an invalid edit.

        Examples
        --------
        >>> list(data.describe().columns)
        ['people', 'trials', 'incomplete trials']
        """
        data = self._apply_edits()
        index = data.subjects.index
        incomplete_counts = data.rows.sum_by_subject(find_incomplete_trials(data.task, data.rows))
        counts = pd.DataFrame(
            {
                "people": 1,
                "trials": np.diff(data.rows.starts),
                "incomplete trials": incomplete_counts.astype(int),
            },
            index=index,
        )
        groups = pd.Series(ALL_SUBJECTS_LABEL, index)
        if "age_group" in data.subjects:
            groups = pd.Series(to_categorical(data.subjects["age_group"]), index)
        subject_count = format_count(len(index), "person", "people")
        heading = f"{data.source}: the {data.task.name} task, {subject_count}."
        return Table(counts.groupby(groups, dropna=False).sum()).add_notes(
            heading, *data.notes, *data.quality().notes
        )

    def __repr__(self) -> str:
        return repr(self.describe())

    def _repr_html_(self) -> str:
        table = self.quality()
        displayed_rows = pd.DataFrame(
            table.iloc[np.argsort(table["flags"] == "", kind="stable")[:MAX_DISPLAYED_SUBJECTS]]
        )
        table_html = displayed_rows.to_html(float_format="{:.2f}".format, na_rep="")
        summary = "<summary>Each person's responding, the flagged first</summary>"
        return self.describe()._repr_html_() + disable_mathjax(
            f"<details>{summary}{table_html}</details>"
        )


def require_data(data: object) -> Data:
    """Return a private copy of `data`, with any edit of its tables validated and applied."""
    if not isinstance(data, Data):
        raise DataError(
            f"data must be a Data; got {type(data).__name__}. "
            "Pass the data through bm.read(..., task=...) first."
        )
    return data._apply_edits()
