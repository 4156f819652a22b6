"""The column types of a task, with the validation and encoding of each."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from ..errors import ModelError
from ..utils.labels import BOOLEAN_LABELS, make_natural_sort_key, normalize_label
from ..utils.messages import format_list
from ..utils.types import FloatArray, IndexArray
from .builder import DataBuilder
from .confirmations import format_keyword
from .invalid_labels import rank_suspects, validate_miss_labels

# These labels need no declared order: each pair means 0 and 1.
DIRECTED_PAIRS = (("0", "1"), ("-1", "1"), ("1", "2"), ("no", "yes"), ("n", "y"))
MISSING_VALUE_MESSAGE = "no value. Fill it in, or remove the trial."


@dataclass(frozen=True)
class Number:
    """A column of numbers.

    Parameters
    ----------
    name : str
        The column's name.
    outcome : bool, default False
        Whether a simulation draws the column. Only an outcome may have missing values.
    whole : bool, default False
        Whether the values are integers. A model then reads a missing value as `MISSED`.
    required : bool, default True
        Whether the data must have the column.
    minimum, maximum : float, optional
        The inclusive bounds of the valid values.

    Examples
    --------
    >>> column = bm.Number("rating", outcome=True, whole=True, minimum=1, maximum=7)
    """

    name: str
    _: KW_ONLY
    outcome: bool = False
    whole: bool = False
    required: bool = True
    minimum: float = -np.inf
    maximum: float = np.inf

    is_choice = False

    def encode_column(self, builder: DataBuilder) -> FloatArray:
        """Return the values, of shape (trial_count,), and add an error for any invalid ones."""
        values = builder.get_column(self.name).to_numpy(float)
        if not self.outcome:
            builder.refuse(self.name, np.isnan(values), MISSING_VALUE_MESSAGE)
        is_invalid = (values < self.minimum) | (values > self.maximum) | np.isinf(values)
        if self.whole:
            is_invalid |= values > np.floor(values)
        invalid_labels = [f"{value:g}" for value in np.unique(values[is_invalid])]
        limits = [("at least", self.minimum), ("at most", self.maximum)]
        requirements = [f"{relation} {limit:g}" for relation, limit in limits if np.isfinite(limit)]
        if self.whole:
            requirements.append("integers")
        builder.refuse(
            self.name,
            is_invalid,
            f"found {format_list(invalid_labels)}, but values must be "
            f"{' and '.join(requirements) or 'finite'}. "
            f"Correct them, or declare a code for no value with missing={{{self.name!r}: ...}}.",
        )
        return np.where(is_invalid, np.nan, values) if invalid_labels else values

    def decode_column(self, values: FloatArray) -> pd.Series:
        """Convert encoded `values` to a column of a simulated table."""
        return pd.Series(values)


@dataclass(frozen=True)
class Choice:
    """A column of labels, which a model sees as 0, 1, ...

    Parameters
    ----------
    name : str
        The column's name.
    options : int or None
        The maximum number of labels, 2 by default. With None, the task validates the number.
    labels : sequence, optional
        The labels that mean 0, 1, ..., such as ``("reject", "accept")``. By default they are
        sorted, and `task.choose` takes only 0/1, -1/1, 1/2, no/yes and false/true.
    symmetric : bool
        Whether the options are interchangeable, so that any order of the labels gives the same fit.
    within : str, optional
        Another choice column, such as the state, with which the options differ.
    required : bool
        Whether the data must have the column.

    Raises
    ------
    ModelError
        If `labels` has duplicates, or its length contradicts `options`.

    Examples
    --------
    >>> column = bm.Choice("accepted", labels=("reject", "accept"))
    """

    name: str
    options: int | None = 2
    _: KW_ONLY
    labels: Sequence[object] | None = None
    symmetric: bool = False
    within: str | None = None
    required: bool = True

    outcome = whole = is_choice = True

    def __post_init__(self) -> None:
        if self.labels is None:
            return
        label_count = len(self.declared_labels)
        has_duplicates = len(set(self.declared_labels)) != label_count
        if has_duplicates or self.options not in (None, 2, label_count):
            raise ModelError(
                f"Choice({self.name!r}) needs a distinct label for each option; got {self.labels}."
            )
        object.__setattr__(self, "options", label_count)

    @property
    def declared_labels(self) -> list[str]:
        """The normalised `labels`, or an empty list if none were declared."""
        return [
            BOOLEAN_LABELS.get(label, label) for label in map(normalize_label, self.labels or ())
        ]

    def _order_labels(self, builder: DataBuilder, labels: list[str]) -> list[str]:
        """Return the label of each code, given the sorted `labels` that the data have."""
        if self.labels is not None:
            return self.declared_labels
        if self.symmetric or self.options is None or not 0 < len(labels) <= self.options:
            return labels
        numberings = [
            tuple(str(index + origin) for index in range(self.options)) for origin in (0, 1)
        ]
        candidates = DIRECTED_PAIRS if self.options == 2 else numberings
        matches = [candidate for candidate in candidates if set(labels) <= set(candidate)]
        if len({candidate.index(labels[0]) for candidate in matches}) == 1:
            return list(matches[0])
        if self.options == 2:
            builder.undirected[self.name] = tuple(labels)
        return labels

    def encode_column(self, builder: DataBuilder) -> FloatArray:
        """Return the codes, of shape (trial_count,), and add an error for any invalid labels."""
        raw_codes, observed_labels = pd.factorize(builder.get_column(self.name))
        labels = self._order_labels(builder, sorted(observed_labels, key=make_natural_sort_key))
        builder.labels[self.name] = labels
        code_of_label = {label: code for code, label in enumerate(labels)}
        lookup = [code_of_label.get(label, np.nan) for label in observed_labels]
        codes = np.array([*lookup, np.nan]).take(raw_codes)
        undeclared = [label for label in observed_labels if label not in code_of_label]
        builder.refuse(
            self.name,
            (raw_codes >= 0) & np.isnan(codes),
            f"found {format_list(undeclared)}, but the labels are {format_list(labels)}. If it "
            f"marks a missed trial, add {format_keyword('missing', self.name, undeclared)}; "
            "otherwise correct those rows.",
        )
        if self.labels is None and len(labels) <= (self.options or len(labels)):
            validate_miss_labels(builder, self.name, codes)
        if self.options is not None and len(labels) > self.options:
            return self._encode_within_contexts(builder, codes, self.options)
        if self.options:
            builder.notes.append(f"The options of {self.name}: {format_list(labels)}.")
        return codes

    def _encode_within_contexts(
        self, builder: DataBuilder, codes: FloatArray, option_count: int
    ) -> FloatArray:
        """Renumber `codes` from 0 within each level of `within`, or report the surplus labels."""
        labels = builder.labels[self.name]
        contexts = builder.rows[self.within] if self.within else np.zeros(len(codes))
        levels = np.unique(contexts[~np.isnan(contexts)])
        masks = [(contexts == level) & ~np.isnan(codes) for level in levels]
        code_sets = [np.unique(codes[mask]) for mask in masks]
        # Each context must use all of its options, unless the labels are consecutive numbers.
        is_numbered = set(labels) <= {str(index + 1) for index in range(option_count * len(levels))}
        sizes = {len(code_set) for code_set in code_sets}
        are_disjoint = sum(map(len, code_sets)) == len(set().union(*code_sets)) == len(labels)
        is_valid = are_disjoint and (
            sizes == {option_count} or (is_numbered and max(sizes) <= option_count)
        )
        if not is_valid:
            surplus_codes = self.report_surplus_labels(builder, codes, option_count)
            # The remaining codes are renumbered so that validation can continue.
            valid_codes = np.delete(np.arange(len(labels)), surplus_codes)
            renumbered = np.searchsorted(valid_codes, codes)
            return np.where(np.isin(codes, valid_codes), renumbered, np.nan)
        builder.notes.append(
            f"The options of {self.name} differ by {self.within}: {format_list(labels)}."
        )
        local_codes = np.full(len(codes), np.nan)
        for mask, code_set in zip(masks, code_sets, strict=True):
            local_codes[mask] = np.searchsorted(code_set, codes[mask])
        return local_codes

    def report_surplus_labels(
        self, builder: DataBuilder, codes: FloatArray, option_count: int
    ) -> IndexArray:
        """Report and return the surplus `codes` that most likely mark a missed trial."""
        labels = builder.labels[self.name]
        used_codes, counts = np.unique(codes[~np.isnan(codes)].astype(int), return_counts=True)
        surplus_codes = np.sort(
            rank_suspects(builder, self.name, codes, used_codes)[: len(used_codes) - option_count]
        )
        suspects = [labels[code] for code in surplus_codes]
        frequencies = format_list(
            f"{labels[code]} ({count:,} times)"
            for code, count in zip(used_codes, counts, strict=True)
        )
        builder.refuse(
            self.name,
            np.isin(codes, surplus_codes),
            f"there are {option_count} options but {len(used_codes)} codes: {frequencies}. "
            f"If {format_list(suspects)} marks a missed trial, add "
            f"{format_keyword('missing', self.name, suspects[:5])}; otherwise correct those rows.",
        )
        return surplus_codes

    def decode_column(self, values: FloatArray) -> pd.Series:
        """Convert the codes in `values` to a categorical column of labels."""
        codes = np.nan_to_num(values, nan=-1).astype(int)
        labels = self.declared_labels or [str(code + 1) for code in range(codes.max() + 1)]
        return pd.Series(pd.Categorical.from_codes(codes, labels))


@dataclass(frozen=True)
class BinaryChoice:
    """A choice between two options that are not interchangeable, encoded as 0 and 1.

    The labels 0/1 and -1/1, and each pair in `label_pairs`, need no declaration. For other labels,
    the task's setting whose name is `setting` gives the label that means 1.
    """

    name: str
    setting: str
    label_pairs: tuple[tuple[str, str], ...]  # Each pair means 0 and 1.
    _: KW_ONLY
    required: bool = True

    outcome = whole = is_choice = True

    def encode_column(self, builder: DataBuilder) -> FloatArray:
        """Return 0, 1 or NaN for each trial, and add an error if the labels are ambiguous."""
        codes, observed_labels = pd.factorize(builder.get_column(self.name))
        labels = builder.labels[self.name] = list(map(normalize_label, observed_labels))
        if len(labels) > 2:
            Choice(self.name).report_surplus_labels(builder, np.where(codes < 0, np.nan, codes), 2)
            return np.full(len(codes), np.nan)
        validate_miss_labels(builder, self.name, codes)
        declared_label = builder.positive_labels.get(self.name)
        pairs = [
            pair
            for pair in [("0", "1"), ("-1", "1"), *self.label_pairs]
            if set(labels) <= set(pair)
        ]
        positive_label = pairs[0][1] if pairs else None
        if declared_label is not None:
            positive_label = BOOLEAN_LABELS.get(
                normalize_label(declared_label), normalize_label(declared_label)
            )
        if positive_label is None or (len(labels) == 2 and positive_label not in labels):
            builder.refuse(
                self.name,
                codes >= 0,
                f"the labels are {format_list(map(repr, labels))}. Say which one means "
                f"{self.label_pairs[0][1]} with {self.setting}=..., or declare a code with "
                "missing=.",
            )
            return np.full(len(codes), np.nan)
        descriptions = (
            f"{label} means {self.label_pairs[0][label == positive_label]}"
            for label in sorted(labels)
        )
        builder.notes.append(f"In {self.name}, {format_list(descriptions)}.")
        return np.array([*(label == positive_label for label in labels), np.nan]).take(codes)

    def decode_column(self, values: FloatArray) -> pd.Series:
        """Convert encoded `values` to a column of a simulated table."""
        return pd.Series(values)


@dataclass(frozen=True)
class Hidden:
    """A column that the task computes or draws, and that no file holds.

    Parameters
    ----------
    name : str
        The column's name.
    count : int, default 1
        The number of columns in the set, which a step reads with ``task.read_nth(name, index)``.
    whole : bool, default False
        Whether a model reads the values as integers.
    outcome : bool, default False
        Whether a step writes the column during a simulation.

    Examples
    --------
    >>> bm.Hidden("payoff", 3).names
    ['payoff', 'payoff[1]', 'payoff[2]']
    """

    name: str
    count: int = 1
    _: KW_ONLY
    whole: bool = False
    outcome: bool = False

    @property
    def names(self) -> list[str]:
        """The name of each column in the set."""
        return [self.name, *(f"{self.name}[{index}]" for index in range(1, self.count))]


type Column = Number | Choice | BinaryChoice | Hidden
