"""Resolution of subject selections to IDs, and notes on exclusions."""

from collections.abc import Iterable

import pandas as pd

from ..errors import DataError
from ..readers.ids import normalize_id
from ..utils.messages import format_count, format_list
from ..utils.notes import make_exclusion

type SubjectIds = pd.DataFrame | pd.Series | Iterable[str | int] | str | int


def index_by_subject(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` indexed by its column `subject`, if it has one."""
    return table.set_index("subject") if "subject" in table else table


def resolve_ids(selection: SubjectIds, index: pd.Index) -> pd.Index:
    """Return the distinct IDs that `selection` names, all of which must be in `index`."""
    if isinstance(selection, pd.DataFrame):
        selection = index_by_subject(selection).index
    elif isinstance(selection, pd.Series) and pd.api.types.is_bool_dtype(selection):
        selection = selection.index[selection]
    values = [selection] if pd.api.types.is_scalar(selection) else list(selection)  # type: ignore[arg-type]
    ids = pd.Index([normalize_id(value) for value in values], dtype="str").unique()
    if len(unknown_ids := ids.difference(index)):
        raise DataError(f"These data have no subject {format_list(unknown_ids)}.")
    return ids


def make_exclusion_notes(selection: object, ids: pd.Index) -> list[str]:
    """Return a note on the excluded `ids` for each reason that `selection` states."""
    reasons = pd.Series("", ids)
    if isinstance(selection, pd.DataFrame) and "reason" in selection:
        stated_reasons = index_by_subject(selection)["reason"].rename(index=normalize_id)
        stated_reasons = stated_reasons.groupby(level=0).first()
        reasons = (" (" + stated_reasons.dropna().astype(str) + ")").reindex(ids, fill_value="")
    return [
        make_exclusion(
            f"{format_count(len(excluded), 'person', 'people')}{reason}: "
            f"{format_list(excluded.index, len(excluded))}."
        )
        for reason, excluded in reasons.groupby(reasons, sort=False)
    ]
