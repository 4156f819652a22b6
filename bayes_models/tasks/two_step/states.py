"""Derivation of the second-stage state, for files that have no column for it."""

import numpy as np
import pandas as pd

from ...errors import DataError
from ...utils.labels import normalize_label
from ...utils.messages import format_list
from ..base import LocationFormatter

RARE_LABELS = {"rare", "uncommon"}


def derive_state_from_transition(
    trials: pd.DataFrame, describe: LocationFormatter, notes: list[str]
) -> pd.Categorical:
    """Return each trial's state, labelled by the first choice that commonly leads to it."""
    transition = trials["transition"].astype("category").map(normalize_label, na_action="ignore")
    counts = transition.value_counts()
    choice = trials["choice1"]
    if not 0 < len(counts) <= 2:
        is_invalid = ~transition.isin(counts.index[:2]) & (transition.notna() | (len(counts) == 0))
        raise DataError(
            f"{describe('transition', is_invalid.to_numpy())}: there must be one label for "
            f"common and one for rare, not {format_list(counts.index) or 'none'}. Declare others "
            "with missing=."
        )
    # Unless a label names the transition type, the more frequent label is the common one.
    if "common" in counts.index:
        common_label = "common"
    else:
        common_label = next((label for label in counts.index if label not in RARE_LABELS), "common")
    options = sorted(choice.value_counts().index[:2])
    other_option = choice.map(dict(zip(options, options[::-1], strict=True))).astype(object)
    state = np.where(transition == common_label, choice.where(other_option.notna()), other_option)
    notes.append(
        f"The state follows from choice1 and transition, where {common_label!r} is common."
    )
    return pd.Categorical(np.where(transition.notna(), state, None))


def derive_state_from_choice2(
    trials: pd.DataFrame, describe: LocationFormatter, notes: list[str]
) -> pd.Categorical | None:
    """Return each trial's state if ``choice2`` is coded 1 to 4, as in hBayesDM, or else None."""
    choice = trials["choice2"]
    state_of_choice = {"1": "1", "2": "1", "3": "2", "4": "2"}
    if not choice.isin(["3", "4"]).any():
        return None
    if (is_invalid := choice.notna() & ~choice.isin(state_of_choice)).any():
        raise DataError(
            f"{describe('choice2', is_invalid.to_numpy())}: "
            f"found {format_list(choice[is_invalid].unique())}, but "
            "with no state column the choices are 1 to 4. If it marks a missed trial, add "
            f"missing={{'choice2': {choice[is_invalid].iloc[0]}}}."
        )
    notes.append("The state follows from choice2: 1 and 2 are in state 1, and 3 and 4 in state 2.")
    return pd.Categorical(choice.map(state_of_choice))
