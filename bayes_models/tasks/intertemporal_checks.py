"""Detection of an unmapped delay column and of reversed choice codes in intertemporal data."""

import re

import numpy as np
import pandas as pd

from ..utils.labels import are_similar_headers, normalize_header, normalize_label
from ..utils.types import FloatArray
from .builder import DataBuilder
from .confirmations import format_literal

DELAY_WORDS = re.compile(r"del|time|wait|day|week|month|date|when|^[dt]|[dt]$")
SOONER_WORDS = re.compile(r"soon|ss|earl|short|imm|now|small|near|front|first|^[dt][s01]$|[a-z]1$")
# The code is reversed below these z scores of the correlation between choices and offers.
STUDY_Z = -4.0
SUBJECT_Z = -4.0
SUBGROUP_Z = -3.0
MIN_SUBGROUP_PROPORTION = 0.1
MAX_STUDY_CORRELATION = -0.1


def resembles_sooner_delay(builder: DataBuilder, header: str) -> bool:
    """Return whether the column `header` could be `delay_sooner`, and is not its default of 0."""
    key = normalize_header(header)
    later_header = builder.headers.get("delay_later", "delay_later")
    has_words = DELAY_WORDS.search(key) and SOONER_WORDS.search(key)
    if not (
        has_words or any(are_similar_headers(key, name) for name in ("delay_sooner", later_header))
    ):
        return False
    delays = pd.to_numeric(builder.get_column(header), errors="coerce").to_numpy(float)
    if "delay" in key and "soon" in key:  # Such a header is decisive in any unit or format.
        return bool((delays != 0).any())
    is_possible = (delays >= 0) & (delays < builder.rows["delay_later"])
    return bool((delays > 0).any() and (is_possible | np.isnan(delays)).mean() > 0.9)


def correlate_within_subjects(builder: DataBuilder, predictor: FloatArray) -> pd.DataFrame:
    """Return each subject's rank correlation `r` of `predictor` with the choice, and its `z`."""
    trial_matrix = builder.rows
    is_used = np.isfinite(predictor) & ~np.isnan(trial_matrix["chose_later"])
    ranks = (
        pd.Series(np.where(is_used, predictor, np.nan))
        .groupby(trial_matrix.subject_indices)
        .rank()
        .to_numpy()
    )
    centered_ranks, centered_choices = (
        np.where(
            is_used,
            values - trial_matrix.average_by_subject(values, is_used)[trial_matrix.subject_indices],
            0,
        )
        for values in (ranks, trial_matrix["chose_later"])
    )
    r = trial_matrix.sum_by_subject(centered_ranks * centered_choices) / np.sqrt(
        trial_matrix.sum_by_subject(centered_ranks * centered_ranks)
        * trial_matrix.sum_by_subject(centered_choices * centered_choices)
    )
    return pd.DataFrame({"r": r, "z": r * np.sqrt(trial_matrix.sum_by_subject(is_used) - 1)})


@np.errstate(divide="ignore", invalid="ignore")
def validate_choice_direction(builder: DataBuilder) -> None:
    """Add an error if the option read as later is chosen less often the better it is."""
    trial_matrix = builder.rows
    log_ratio = np.sign(trial_matrix["amount_later"]) * np.log(
        trial_matrix["amount_later"] / trial_matrix["amount_sooner"]
    )
    rate = log_ratio / (trial_matrix["delay_later"] - trial_matrix["delay_sooner"])
    correlations = correlate_within_subjects(builder, rate)
    if not (correlations["z"] < 0).any():
        return
    is_study_reversed = (
        correlations["r"].mean() < MAX_STUDY_CORRELATION
        and correlations["z"].sum() / np.sqrt(correlations["z"].count()) < STUDY_Z
    )
    is_subgroup = (correlations["z"] < SUBGROUP_Z).sum() >= max(
        2, MIN_SUBGROUP_PROPORTION * trial_matrix.subject_count
    )
    is_reversed = (correlations["z"] < (SUBGROUP_Z if is_subgroup else SUBJECT_Z)).to_numpy()
    if not (is_study_reversed or is_reversed.any()):
        return
    # A subject who dreads a loss takes it sooner at longer delays, so the amounts must agree too.
    amount_correlations = correlate_within_subjects(builder, log_ratio.round(9))["r"]
    is_study_reversed &= not amount_correlations.mean() > 0
    is_reversed = is_reversed & ~(amount_correlations > 0).to_numpy()
    later_label, sooner_label = (
        normalize_label(
            builder.get_column("chose_later")[trial_matrix["chose_later"] == code].iloc[0]
        )
        for code in (1, 0)
    )
    message = (
        f"the option labelled {later_label} is chosen less often the better the later offer is"
    )
    if is_study_reversed and not (correlations["z"] > -SUBJECT_Z).any():
        builder.refuse(
            "chose_later",
            ~np.isnan(trial_matrix["chose_later"]),
            f"{message}. If {sooner_label} means later, add later={format_literal(sooner_label)}; "
            f"if {later_label} does, add later={format_literal(later_label)}.",
        )
        return
    if is_study_reversed:
        is_reversed = (correlations["r"] < 0).to_numpy()
    builder.refuse(
        "chose_later",
        is_reversed[trial_matrix.subject_indices],
        f"for {builder.format_subjects(is_reversed)}, {message}. If their keys were swapped, "
        f"recode their rows; if {later_label} means later for them too, add "
        f"later={format_literal(later_label)}.",
    )
