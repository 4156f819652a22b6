"""A contrast under variants of the model, with their LOO differences and a stacked estimate."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from ..errors import DataError, ModelError
from ..hierarchy.variants import VARIANT_DESCRIPTIONS, WITHOUT_FLAGGED, list_variants
from ..numerics.moment_matching import compute_pareto_threshold
from ..posterior.caveats import collect_caveats
from ..posterior.contrasts import ContrastResult
from ..posterior.posterior import Posterior
from ..posterior.summaries import describe_draws
from ..table import Table
from ..utils.messages import format_count, format_list
from ..utils.notes import (
    NoteKind,
    add_source_name,
    make_caption,
    make_convergence_warning,
    make_warning,
    select_notes,
)
from .ranking import compute_elpd_differences, compute_stacking_weights, explain_incomparability
from .refits import AS_FITTED, Refits

type ContrastFunction = Callable[[Posterior], ContrastResult]

STACKED = "stacked"
# With this many draws, the Monte Carlo error of a LOO difference is well below its standard error.
LOO_DRAW_COUNT = 1000
STACKED_DRAW_COUNT = 8000


def fit_variants(
    refits: Refits, requested: str | Sequence[str] | None
) -> tuple[dict[str, Posterior], list[str]]:
    """Return the posteriors of the `requested` variants by label, and notes on inapplicable ones.

    If `requested` is None, all variants are fitted. The first entry is the original posterior.
    """
    if requested is None:
        requested = list(list_variants(refits.posterior.hierarchy))
    labels = [requested] if isinstance(requested, str) else requested
    for label in labels:
        refits.validate_label(label)
    posteriors = {AS_FITTED: refits.posterior}
    notes = []
    for label in labels:
        try:
            posteriors[label] = refits.fit_variant(label)
        except (DataError, ModelError) as error:
            notes.append(f"The variant {label!r} was not fitted. {error}")
    return posteriors, notes


def score_variants(refits: Refits, labels: Sequence[str]) -> Table:
    """Return the LOO difference, stacking weight and convergence of each of the variants `labels`.

    A variant that excludes subjects is compared on the others, and has no stacking weight.
    """
    subject_elpd = pd.DataFrame(index=refits.posterior.data.subjects.index)
    notes: list[str] = []
    for label in labels:
        variant = refits.fit_variant(label)
        reason = explain_incomparability(refits.posterior, variant, is_choice_only=False)
        if reason and label != WITHOUT_FLAGGED:
            notes.append(f"There is no LOO difference for {label!r}: the two models {reason}")
            continue
        loo = refits.get_leave_one_out(label, LOO_DRAW_COUNT)
        subject_elpd[label] = pd.Series(loo.elpd, variant.data.subjects.index)
        threshold = compute_pareto_threshold(len(loo.draw_indices))
        if high_count := int(np.sum(loo.pareto_k > threshold)):
            notes.append(
                f"{label}: Pareto k is over {threshold:.2g} for "
                f"{format_count(high_count, 'person', 'people')}, so its elpd is approximate."
            )
    differences = [
        compute_elpd_differences(subject_elpd[[*dict.fromkeys([AS_FITTED, label])]].dropna())
        for label in subject_elpd
    ]
    table = pd.concat(difference.tail(1) for difference in differences).reindex(labels)
    complete_elpd = subject_elpd.dropna(axis="columns")
    table["weight"] = compute_stacking_weights(dict(complete_elpd.items()))
    table["converged"] = [not refits.fit_variant(x).diagnostics.failed_criteria for x in labels]
    return Table(table).add_notes(*notes)


def stack_contrasts(
    results: Mapping[str, ContrastResult], weights: pd.Series, interval: float
) -> pd.DataFrame:
    """Summarise the mixture of the draws of `results` that has the stacking `weights`."""
    samples = []
    is_withheld = False
    for label, weight in weights[weights > 0].items():
        table, draws = results[str(label)]
        positions = np.linspace(0, len(draws), round(weight * STACKED_DRAW_COUNT), endpoint=False)
        samples.append(draws[positions.astype(int)])
        is_withheld |= table["lower"].isna().to_numpy()
    draws = np.where(is_withheld, np.nan, np.concatenate(samples))
    original = results[AS_FITTED].table
    stacked = pd.DataFrame(describe_draws(draws, original.index, interval))
    return stacked.assign(median=np.median(draws, axis=0))[original.columns]


def describe_variant(label: str, posterior: Posterior, all_ids: pd.Index) -> str:
    """Return a clause that says what the variant `label`, whose fit is `posterior`, changes."""
    description = VARIANT_DESCRIPTIONS.get(label, posterior.model.constructor_repr)
    if label == WITHOUT_FLAGGED:
        ids = all_ids.difference(posterior.data.subjects.index, sort=False)
        description += f" ({format_list(ids)}), also from its LOO difference"
    return f"{label}: {description}"


def collect_variant_notes(
    posteriors: Mapping[str, Posterior], results: Mapping[str, ContrastResult]
) -> list[str]:
    """Return the original contrast's notes, and the notes that only a variant's contrast has."""
    original_notes = results[AS_FITTED].table.notes
    notes = list(original_notes)
    for label, (table, _) in results.items():
        # The warnings about single subjects do not concern a group contrast.
        caveats = collect_caveats(posteriors[label])
        contrast_notes = [note for note in table.notes if note not in caveats]
        variant_notes = select_notes(contrast_notes, NoteKind.WARNING, NoteKind.POINT_ESTIMATE)
        notes += [add_source_name(x, label) for x in variant_notes if x not in original_notes]
    if labels := [x for x in list(results)[1:] if posteriors[x].diagnostics.failed_criteria]:
        notes.append(
            make_convergence_warning(
                f"the variants {format_list(map(repr, labels), len(labels))}. Do not report their "
                "numbers. fit.fit_variant(label).diagnostics has the details."
            )
        )
    return notes


def compute_robustness(
    refits: Refits,
    name: str,
    compute_contrast: ContrastFunction,
    interval: float,
    variants: str | Sequence[str] | None,
) -> Table:
    """Tabulate the contrast of the quantity `name` under `variants`, by (variant, contrast)."""
    # This validates the contrast's arguments before any refit.
    results = {AS_FITTED: compute_contrast(refits.posterior)}
    posteriors, notes = fit_variants(refits, variants)
    for label, posterior in list(posteriors.items())[1:]:
        if name in posterior.quantities:
            results[label] = compute_contrast(posterior)
        else:
            notes.append(make_warning(f"the variant {label!r} does not estimate {name}."))
    scores = score_variants(refits, list(results))
    frames = {
        label: pd.DataFrame(table).assign(**scores.loc[label])
        for label, (table, _) in results.items()
    }
    weights = scores["weight"].dropna()
    is_converged = bool(scores.loc[weights.index[weights > 0], "converged"].all())
    frames[STACKED] = stack_contrasts(results, weights, interval).assign(converged=is_converged)
    table = Table(pd.concat(frames, names=["variant", "contrast"]))
    table.attrs["notes"] = []
    table.add_notes(*collect_variant_notes(posteriors, results), *notes, *scores.notes)
    ids = refits.posterior.data.subjects.index
    if descriptions := [describe_variant(x, posteriors[x], ids) for x in list(results)[1:]]:
        table.add_notes(f"The variants are these. {'. '.join(descriptions)}.")
    return table.add_notes(
        make_caption(
            "elpd_diff is a variant's LOO score for a new person minus that of the model as "
            "fitted; within twice se_diff, the data cannot tell them apart. The stacked estimate "
            "mixes the variants by their stacking weights.",
            brief="Beside each variant is its LOO difference ± its standard error.",
        )
    )
