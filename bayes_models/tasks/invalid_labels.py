"""Detection of choice labels that are not options: missed-trial codes and typos."""

import re
from difflib import get_close_matches

import numpy as np
import pandas as pd

from ..utils.messages import format_list
from ..utils.types import FloatArray, IndexArray
from .builder import DataBuilder
from .confirmations import format_keyword

MISS_WORDS = re.compile(
    r"time[d _-]*out|no[ _-]*(resp(onse)?|answer|key|choice|press|reply)|too[ _-]*(slow|late|fast)"
    r"|miss(ed|ing)|omi(ssion|tted)|skip(ped)?|invalid|undefined|unanswered|abort(ed)?|\[\]|\?+|--+"
    r"|-?999+|-99"
)
# These can name one of two options, as in hit and miss, so they match only among 3 or more labels.
WEAK_MISS_WORDS = re.compile(r"miss|nr|n\.r\.|slow|late|void|nil|blank|empty|esc(ape)?")
MISS_NUMBERS = re.compile(r"-\d+|99+")
MIN_KEY_CODE = 32
INFREQUENT_RATIO = 2
RARE_RATIO = 4
VERY_RARE_RATIO = 30
MIN_UNREWARDED_TRIALS = 30


def is_miss_label(label: str, label_count: int) -> bool:
    """Return whether the normalised `label`, one of `label_count`, names a missed trial."""
    is_weak = label_count > 2 and WEAK_MISS_WORDS.fullmatch(label)
    return bool(is_weak or MISS_WORDS.fullmatch(label))


def validate_miss_labels(builder: DataBuilder, column: str, codes: FloatArray | IndexArray) -> None:
    """Add an error for each label of `column` that says that the trial was missed."""
    labels = builder.labels[column]
    for code, label in enumerate(labels):
        if is_miss_label(label, len(labels)) and not builder.confirmations.is_confirmed(
            column, label
        ):
            builder.refuse(
                column,
                codes == code,
                f"{label!r} looks like the label of a missed trial. If it is, add "
                f"{format_keyword('missing', column, [label])}; if it is an option, add "
                f"{format_keyword('confirm', column, [label])}.",
            )


def rank_suspects(
    builder: DataBuilder, column: str, codes: FloatArray | IndexArray, used_codes: IndexArray
) -> IndexArray:
    """Sort the `used_codes` codes of `column`, with the likeliest code for a missed trial first."""
    labels = builder.labels[column]
    counts = np.array([np.count_nonzero(codes == code) for code in used_codes])
    is_miss_code = [
        is_miss_label(labels[code], len(used_codes))
        or bool(re.fullmatch(r"-\d\d+|99+", labels[code]))
        for code in used_codes
    ]
    # A missed trial has no RT or reward, or the same one every time.
    has_fixed_outcome = np.zeros(len(used_codes), dtype=bool)
    for name in {"rt", "reward"}.intersection(builder.trials):
        distinct_counts = (
            builder.get_column(name).groupby(codes).nunique().reindex(used_codes).to_numpy()
        )
        if np.count_nonzero(distinct_counts > 1) > 1:
            has_fixed_outcome |= (distinct_counts == 0) | ((distinct_counts == 1) & (counts > 4))
    return used_codes[np.lexsort([counts, ~has_fixed_outcome, ~np.array(is_miss_code)])]


def is_label_outlier(label: str, other_labels: list[str]) -> bool:
    """Return whether `label` is unlike the `other_labels`, or a near copy of one of them."""
    if all(other.isdecimal() for other in other_labels):
        numbers = sorted(map(int, other_labels))
        return not (label.isdecimal() and numbers[0] - 10 <= int(label) <= numbers[-1] + 10)
    if all(len(other) == 1 for other in other_labels):
        letters = sorted(map(ord, other_labels))
        are_consecutive = letters[0] == ord("a") and np.ptp(letters) == len(letters) - 1
        return len(label) > 1 or label.isdecimal() or (are_consecutive and label > "j")
    stem = label.rstrip("0123456789")
    is_numbered_alike = all(other.rstrip("0123456789") == stem for other in other_labels)
    is_near_copy = bool(get_close_matches(label, other_labels, cutoff=0.75))
    return label.isdecimal() or (is_near_copy and not is_numbered_alike)


def explain_suspects(builder: DataBuilder) -> dict[int, str]:
    """Return the reason, by code, why a label of `choice` may not be an option."""
    labels = builder.labels["choice"]
    trial_matrix = builder.rows
    by_label = pd.DataFrame(
        {
            "subject": trial_matrix.subject_indices,
            "is_rewarded": np.nan_to_num(trial_matrix["reward"]) != 0,
        }
    ).groupby(trial_matrix["choice"])
    counts = by_label.size().to_numpy()
    subject_counts = by_label["subject"].nunique().to_numpy()
    is_rewarded = by_label["is_rewarded"].any().to_numpy()
    typical_count = np.sort(counts)[-2]
    is_infrequent = INFREQUENT_RATIO * counts < typical_count
    frequent_labels = list(np.array(labels)[~is_infrequent])
    numbers = [int(label) for label in labels if label.isdecimal()]
    is_numbered = len(numbers) == len(labels) and min(numbers) < MIN_KEY_CODE
    reasons = {}
    for code, label in enumerate(labels):
        is_rare = RARE_RATIO * counts[code] < typical_count
        is_unrewarded = not is_rewarded[code] and (
            label == "0" or counts[code] >= MIN_UNREWARDED_TRIALS
        )
        if MISS_NUMBERS.fullmatch(label) or (label == "0" and is_rare) or is_unrewarded:
            reasons[code] = "looks like a code for a missed trial"
        elif VERY_RARE_RATIO * counts[code] < typical_count or (
            is_infrequent[code] and is_label_outlier(label, frequent_labels)
        ):
            reasons[code] = f"occurs on only {counts[code]:,} of {counts.sum():,} trials"
        elif RARE_RATIO * subject_counts[code] < subject_counts.max():
            reasons[code] = (
                f"was chosen by only {subject_counts[code]} of "
                f"{trial_matrix.subject_count} subjects"
            )
        elif is_numbered and code > 0 and numbers[code] > numbers[code - 1] + 1:
            reasons[code] = "follows a gap in the options' numbers"
    return reasons


def validate_inferred_options(builder: DataBuilder) -> None:
    """Add an error unless every label of `choice` is clearly an option of all subjects."""
    labels = builder.labels["choice"]
    trial_matrix = builder.rows
    if len(labels) <= 2 or builder.confirmations.is_confirmed("choice"):
        return
    for code, reason in explain_suspects(builder).items():
        if not builder.confirmations.is_confirmed("choice", labels[code]):
            builder.refuse(
                "choice",
                trial_matrix["choice"] == code,
                f"{labels[code]} {reason}; the labels are {format_list(labels)}. If it marks a "
                f"missed trial, add {format_keyword('missing', 'choice', [labels[code]])}; if it "
                f"is a typo, correct it; if it is an option, add options={len(labels)}.",
            )
    is_used = np.transpose(
        [
            trial_matrix.sum_by_subject(trial_matrix["choice"] == code) > 0
            for code in range(len(labels))
        ]
    )
    pairs, sizes = np.unique(is_used[is_used.sum(axis=1) == 2], axis=0, return_counts=True)
    if not len(pairs):
        return
    pair = pairs[sizes.argmax()]
    has_pair_only = (is_used == pair).all(axis=1)
    is_disjoint = not is_used[~has_pair_only][:, pair].any()
    if is_disjoint or sizes.max() >= max(3, trial_matrix.subject_count / 4):
        builder.refuse(
            "choice",
            has_pair_only[trial_matrix.subject_indices],
            f"{builder.format_subjects(has_pair_only)} chose the same 2 of the {len(labels)} "
            "options only. Give each subject's number in a column 'options', or add "
            f"options={len(labels)}.",
        )
