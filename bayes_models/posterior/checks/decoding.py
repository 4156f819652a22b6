"""Observed and simulated trials as tables in the labels and units of the input."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ...data.dataset import Data
from ...errors import DataError
from ...kernel.trial_matrix import TrialMatrix
from ...simulation.consequences import find_consequences
from ...simulation.simulator import Simulator
from ...tasks.columns import BinaryChoice, Choice
from ...utils.types import FloatArray, IndexArray

type ColumnDecoder = Callable[[TrialMatrix], pd.Series]


def make_number_decoder(name: str, encoded: FloatArray, original: pd.Series) -> ColumnDecoder:
    """Return a decoder that inverts the linear map, if any, from `original` to `encoded`."""
    scale = 1.0
    offset = 0.0
    values = original.to_numpy(float, na_value=np.nan)
    is_present = np.isfinite(encoded) & np.isfinite(values)
    if len(np.unique(encoded[is_present])) > 1:
        coefficients = np.polyfit(encoded[is_present], values[is_present], 1).round(9)
        if np.allclose(np.polyval(coefficients, encoded[is_present]), values[is_present]):
            scale, offset = coefficients

    def decode_numbers(rows: TrialMatrix) -> pd.Series:
        # Trials that were not redrawn keep their exact values.
        is_unchanged = is_present & (rows[name] == encoded)
        return pd.Series(np.where(is_unchanged, values, scale * rows[name] + offset), name=name)

    return decode_numbers


def make_choice_decoder(
    column: Choice | BinaryChoice, observed: TrialMatrix, original: pd.Series
) -> ColumnDecoder:
    """Return a decoder that gives each code the label that it has in `original`.

    A label can depend on the subject and on the column `within`. If a subject never made a choice,
    it takes the label that it has for another subject, or else the label of simulated data.
    """
    name = column.name
    within = column.within if isinstance(column, Choice) else None

    def get_keys(rows: TrialMatrix) -> tuple[IndexArray, IndexArray]:
        contexts = rows[within] if within else np.zeros(len(rows))
        return np.nan_to_num(contexts).astype(int), np.nan_to_num(rows[name], nan=-1).astype(int)

    def decode_choices(rows: TrialMatrix) -> pd.Series:
        contexts, codes = get_keys(rows)
        context_count = 1 + max(contexts.max(), observed_contexts.max())
        code_count = 1 + max(codes.max(initial=0), observed_codes.max())
        # This holds the index of an observed trial with each (subject, context, code).
        examples = np.full((rows.subject_count, context_count, code_count), -1)
        examples[observed_keys] = answered_indices
        examples = np.where(examples < 0, examples.max(axis=0), examples)
        indices = np.where(codes < 0, -1, examples[rows.subject_indices, contexts, codes])
        labels = pd.Series(pd.api.extensions.take(original.array, indices, allow_fill=True))
        if (is_unlabelled := (indices < 0) & (codes >= 0)).any():
            labels = labels.astype(object).mask(is_unlabelled, column.decode_column(rows[name]))
        return labels.rename(name)

    observed_contexts, observed_codes = get_keys(observed)
    answered_indices = np.flatnonzero(observed_codes >= 0)
    observed_keys = tuple(
        key[answered_indices]
        for key in (observed.subject_indices, observed_contexts, observed_codes)
    )
    return decode_choices


@dataclass(frozen=True, eq=False)
class TrialDecoder:
    """The tables of `data` and of its simulations by `simulator`, in the order of `data.rows`."""

    data: Data
    simulator: Simulator

    @cached_property
    def observed(self) -> pd.DataFrame:
        """The input's trials, with the columns of their subjects and a trial number."""
        data = self.data
        trials = data.trials.iloc[data.order].reset_index(drop=True)
        subjects = data.subjects.drop(columns=trials.columns, errors="ignore")
        subjects = subjects.iloc[data.rows.subject_indices].reset_index(drop=True)
        table = pd.concat([trials, subjects], axis=1)
        return table if "trial" in table else table.assign(trial=data.rows["trial"])

    @cached_property
    def outcomes(self) -> list[str]:
        """The file columns that the simulated subjects produce."""
        data = self.data
        return [
            name
            for name in data.task.outcomes
            if name not in self.simulator.stimuli and not np.isnan(data.rows[name]).all()
        ]

    @cached_property
    def decoders(self) -> dict[str, ColumnDecoder]:
        """The decoder of each column that a simulation redraws."""
        task = self.data.task
        rows = self.data.rows
        names = {*self.outcomes, *task.environment(rows, np.random.default_rng(0))}
        decoders = {}
        for column in (column for column in task.file_columns if column.name in names):
            encoded = rows[column.name]
            original = self.observed.get(column.name, pd.Series(encoded))
            if isinstance(column, Choice | BinaryChoice):
                decoders[column.name] = make_choice_decoder(column, rows, original)
            else:
                decoders[column.name] = make_number_decoder(column.name, encoded, original)
        return decoders

    @cached_property
    def consequences(self) -> list[str]:
        """The other columns that followed from the observed outcomes, which no model simulates."""
        data = self.data
        known_names = ["subject", "trial", *data.subjects, *(x.name for x in data.task.columns)]
        extras = self.observed.drop(columns=known_names, errors="ignore")
        return find_consequences(data.task, data.rows, extras, self.outcomes)

    @cached_property
    def design(self) -> pd.DataFrame:
        """The observed table without `consequences`."""
        return self.observed.drop(columns=self.consequences)

    def validate_simulated(self, name: str) -> None:
        """Raise a DataError if simulated trials have no valid values of the column `name`."""
        if name in self.consequences:
            raise DataError(
                f"Column {name!r} follows from the observed outcomes, and the model does not "
                f"simulate it. Compute it from {', '.join(self.outcomes)} in a function for "
                "statistic=."
            )

    def decode_column(self, rows: TrialMatrix, name: str) -> pd.Series:
        """Return the column `name` of the observed or simulated `rows`."""
        return self.decoders[name](rows) if name in self.decoders else self.observed[name]

    def decode_table(self, rows: TrialMatrix) -> pd.DataFrame:
        """Return the observed or simulated `rows` as a table."""
        return self.design.assign(**{name: decode(rows) for name, decode in self.decoders.items()})
