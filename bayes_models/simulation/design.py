"""The design of a study that is to be simulated."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from ..data.dataset import Data, require_data
from ..data.groups import GroupColumns
from ..errors import DataError
from ..tasks import resolve_task
from ..tasks.base import Task


@dataclass(frozen=True)
class Design:
    """A planned study: its task, subjects and number of trials.

    Parameters
    ----------
    task : str or Task
        A task's name, or a `Task` with its settings.
    people : int, mapping or DataFrame
        The number of subjects; a number for each age group, such as
        ``{"younger": 30, "older": 30}``; or a table with one row per subject, whose columns can be
        groups or the task's conditions.
    trials : int, optional
        Trials per subject. By default, the task's standard number.

    Examples
    --------
    >>> design = bm.Design("two_step", {"younger": 30, "older": 30}, trials=200)
    """

    task: str | Task | type[Task]
    people: int | Mapping[str, int] | pd.DataFrame
    _: KW_ONLY
    trials: int | None = None

    def subjects(self) -> pd.DataFrame:
        """Return the table of subjects.

        Returns
        -------
        DataFrame
            One row per subject, indexed by subject ID.

        Raises
        ------
        DataError
            If `people` has no subject, or repeats an ID.

        Examples
        --------
        >>> list(bm.Design("two_step", 2).subjects().index)
        ['s001', 's002']
        """
        if isinstance(self.people, pd.DataFrame):
            table = self.people.set_index("subject") if "subject" in self.people else self.people
        elif isinstance(self.people, Mapping):
            codes = np.repeat(range(len(self.people)), list(self.people.values()))
            table = pd.DataFrame({"age_group": pd.Categorical.from_codes(codes, list(self.people))})
        else:
            table = pd.DataFrame(index=range(self.people))
        ids = table.index.map(str)
        if table.index.name != "subject":
            ids = pd.Index([f"s{index + 1:03}" for index in range(len(table))])
        if not len(ids) or ids.has_duplicates:
            raise DataError(
                "people must have at least one subject, and one row for each; "
                f"got {len(ids)} rows with {ids.nunique()} distinct IDs."
            )
        return table.set_axis(ids.rename("subject"))

    def build_template(self, generator: np.random.Generator) -> Data:
        """Return data without missed trials, whose outcomes are still to be simulated.

        Parameters
        ----------
        generator : numpy.random.Generator
            The source of any random stimuli.

        Returns
        -------
        Data
            The subjects and the encoded trials. Its table of trials is empty.

        Raises
        ------
        DataError
            If `trials` is less than 1.

        Examples
        --------
        >>> template = bm.Design("two_step", 2).build_template(np.random.default_rng(0))
        """
        task = resolve_task(self.task, {})
        subjects = self.subjects()
        trial_count = task.default_trial_count if self.trials is None else self.trials
        if trial_count < 1:
            raise DataError(f"trials must be at least 1; got {trial_count}.")
        rows = task.allocate_trial_matrix(np.arange(len(subjects) + 1) * trial_count)
        rows = rows.with_columns({"trial": rows.position + 1} | dict.fromkeys(task.outcomes, 0))
        rows = rows.with_columns(task.design(rows, subjects, generator))
        return Data(task, pd.DataFrame(), subjects, rows, np.arange(len(rows)), "")


def resolve_design(design: Design | Data) -> Design | Data:
    """Return a `Design` unchanged, or data with any edit of their tables applied."""
    if not isinstance(design, Design | Data):
        raise DataError(
            "design must be data, or a bm.Design(task, people, trials=...); "
            f"got {type(design).__name__}."
        )
    return design if isinstance(design, Design) else require_data(design)


def resolve_group(design: Design | Data, group: GroupColumns) -> GroupColumns:
    """Return `group`, or by default "age_group" if the subjects of `design` have that column."""
    subjects = design.subjects() if isinstance(design, Design) else design.subjects
    return group or ("age_group" if "age_group" in subjects else None)
