"""The partition of trials by the columns in `check(by=)`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from ...errors import DataError
from ...hierarchy.design.formula import find_column
from ...kernel.trial_matrix import TrialMatrix
from ...utils.bins import Bins, make_binning
from ...utils.messages import format_list
from ...utils.types import IndexArray
from .decoding import TrialDecoder

MAX_CELL_COUNT = 100


class Cells(NamedTuple):
    """Each cell's (signature suffix, condition), and a function that assigns trials to cells."""

    labels: list[tuple[str, str]]
    assign_codes: Callable[[TrialMatrix], IndexArray]  # -1 marks a trial that is in no cell.


ALL_TRIALS = Cells([("", "all trials")], lambda rows: np.zeros(len(rows), dtype=int))


def build_cells(
    decoder: TrialDecoder, by: Sequence[str], bins: Bins | Mapping[str, Bins] = None
) -> Cells:
    """Return the combinations of the levels of `by`, whose first column gives the conditions.

    `bins` applies to the first column, unless it is a mapping by column.
    """
    if not by:
        return ALL_TRIALS
    bins_by_column = bins if isinstance(bins, Mapping) else {by[0]: bins}
    if unknown_names := bins_by_column.keys() - set(by):
        raise ValueError(f"bins= names {format_list(sorted(unknown_names))}, which is not in by=.")
    binnings = {}
    for requested_name in [*by[1:], by[0]]:
        name = find_column(requested_name, [*decoder.observed, *decoder.outcomes], "by=")
        if name not in decoder.decoders and name not in decoder.data.subjects:
            decoder.validate_simulated(name)
        column = decoder.decode_column(decoder.data.rows, name)
        if column.isna().all():
            raise DataError(f"by=: column {name!r} has no values.")
        binnings[name] = make_binning(column, bins_by_column.get(requested_name))
    *panel_names, axis_name = binnings
    shape = [len(binning.labels) for binning in binnings.values()]
    if prod(shape) > MAX_CELL_COUNT:
        raise DataError(
            f"by={list(by)} gives {prod(shape):,} conditions; the limit is {MAX_CELL_COUNT}. Use "
            "fewer columns, levels or bins."
        )
    labels = []
    for *panel_levels, condition in product(*(x.labels for x in binnings.values())):
        panel = format_list(map("{} = {}".format, panel_names, panel_levels, strict=True))
        labels.append((f" by {axis_name} | {panel}" if panel else f" by {axis_name}", condition))

    def assign_codes(rows: TrialMatrix) -> IndexArray:
        codes = np.array(
            [x.assign_codes(decoder.decode_column(rows, name)) for name, x in binnings.items()]
        )
        return np.where(codes.min(axis=0) < 0, -1, np.ravel_multi_index(codes, shape, "clip"))

    if binnings.keys() & decoder.decoders.keys():
        return Cells(labels, assign_codes)
    fixed_codes = assign_codes(decoder.data.rows)
    return Cells(labels, lambda rows: fixed_codes)
