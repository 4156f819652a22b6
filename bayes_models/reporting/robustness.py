"""The report's statements on whether the headline contrasts survive variants of the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd

from ..comparison.refits import AS_FITTED, Refits
from ..comparison.robustness import STACKED, compute_robustness, fit_variants
from ..hierarchy.variants import LAPSES, VARIANT_DESCRIPTIONS, list_alternatives
from ..plots.robustness import plot_robustness
from ..posterior.contrasts import ContrastResult, compute_main_effects
from ..posterior.intervals import find_interval_sign
from ..posterior.posterior import Posterior
from ..posterior.summaries import build_overview
from ..table import Table, format_interval
from ..utils.notes import Note, NoteKind, add_source_name, select_notes
from .methods import format_series

type RobustnessOption = bool | str | Sequence[str]

MAX_DESCRIBED_CONTRASTS = 3
# A LOO difference is decisive if it exceeds this many standard errors.
MIN_STANDARD_ERRORS = 2


@dataclass(frozen=True, eq=False)
class RobustnessSection:
    """The headline contrasts under variants of the model. It is empty if none was fitted."""

    tables: dict[str, Table]  # by quantity
    statements: dict[str, list[str]]  # by quantity
    notes: list[str]  # on which variants predict better, or on why one was not fitted
    lapse_overview: Table | None = None

    @classmethod
    def from_reason(cls, reason: str) -> RobustnessSection:
        return cls({}, {}, [f"No contrast was checked against lapses. {reason}"])

    @property
    def variants(self) -> list[str]:
        """The labels of the variants that were fitted."""
        labels = (x for table in self.tables.values() for x in table.index.unique("variant"))
        return [label for label in dict.fromkeys(labels) if label not in (AS_FITTED, STACKED)]

    @property
    def methods_sentences(self) -> list[str]:
        """The sentence of the methods paragraph on the variants, if there are any."""
        if not self.variants:
            return []
        clauses = [
            f"in which {VARIANT_DESCRIPTIONS[label]}"
            if label in VARIANT_DESCRIPTIONS
            else f"with {format_variant(label)}"
            for label in self.variants
        ]
        return [
            f"The contrasts of {format_series(self.tables)} were computed again under a model "
            f"{'; under one '.join(clauses)}."
        ]


def format_variant(label: str) -> str:
    """Return a noun phrase for the variant `label`."""
    return label if label == LAPSES else f"the variant “{label}”"


def describe_survival(table: pd.DataFrame, label: str) -> list[str]:
    """Return sentences that compare the contrasts of `table` as fitted with those under `label`."""
    is_defined = table.loc[AS_FITTED]["lower"].notna() & table.loc[label]["lower"].notna()
    rows = table.loc[label][is_defined]
    original_signs = find_interval_sign(table.loc[AS_FITTED][is_defined])
    variant_signs = find_interval_sign(rows)
    is_lost = (original_signs != 0) & (variant_signs != original_signs)
    variant = format_variant(label)
    if len(rows) > MAX_DESCRIBED_CONTRASTS:
        count = np.count_nonzero(original_signs)
        sentence = (
            f"Of the differences whose interval excludes 0, {count - is_lost.sum():,} of {count:,} "
            f"survive {variant}. With {variant}, {np.count_nonzero(variant_signs):,} of all "
            f"{len(rows):,} intervals exclude 0."
        )
        return [Note(sentence, NoteKind.WARNING if is_lost.any() else NoteKind.INFO)]
    sentences: list[str] = []
    for index, (contrast, row) in enumerate(rows.iterrows()):
        estimate = format_interval(*row[["mean", "lower", "upper"]])
        if is_lost[index]:
            sentence = f"{contrast} does not survive {variant}: it becomes {estimate}."
        elif original_signs[index]:
            sentence = f"{contrast} survives {variant}: it becomes {estimate}."
        elif variant_signs[index]:
            sentence = f"{contrast} excludes 0 only with {variant}: it becomes {estimate}."
        else:
            sentence = f"{contrast} still includes 0 with {variant}: it becomes {estimate}."
        sentences.append(Note(sentence, NoteKind.WARNING if is_lost[index] else NoteKind.INFO))
    return sentences


def describe_preference(label: str, scores: pd.Series) -> str:
    """Return a sentence on the LOO difference in `scores` of the variant `label`."""
    difference = f"(elpd {scores['elpd_diff']:+.1f} ± {scores['se_diff']:.1f})".replace("-", "−")
    variant = f"the model with {label}" if label == LAPSES else format_variant(label)
    if abs(scores["elpd_diff"]) <= MIN_STANDARD_ERRORS * scores["se_diff"]:
        return f"LOO cannot tell {variant} from the model as fitted {difference}."
    if scores["elpd_diff"] > 0:
        return f"LOO prefers {variant} to the model as fitted {difference}."
    return f"LOO prefers the model as fitted to {variant} {difference}."


def describe_preferences(table: pd.DataFrame, posterior: Posterior) -> list[str]:
    """Return sentences on each variant's LOO difference, and on the best of the alternatives."""
    scores = table.groupby("variant", sort=False).first().dropna(subset="elpd_diff")
    sentences = [describe_preference(str(x), row) for x, row in scores.iloc[1:].iterrows()]
    alternatives = scores.index.intersection([AS_FITTED, *list_alternatives(posterior.hierarchy)])
    if len(alternatives) > 2:
        best = scores.loc[alternatives, "elpd_diff"].idxmax()
        name = "the model as fitted" if best == AS_FITTED else format_variant(best)
        sentences.append(
            f"Among the model and its own alternatives, {name} has the best LOO score."
        )
    return sentences


def build_robustness_section(
    refits: Refits, names: Sequence[str], requested: RobustnessOption
) -> RobustnessSection:
    """Refit the `requested` variants, and describe the contrasts of the quantities `names`.

    True requests lapses and the model's alternatives.
    """
    posterior = refits.posterior
    if requested is False:
        return RobustnessSection.from_reason("The report was written without its extra fits.")
    if posterior.attached_hierarchy is None:
        return RobustnessSection.from_reason("This fit was opened without its model.")
    if not names:
        return RobustnessSection.from_reason("This fit has no groups to contrast.")
    variants = [LAPSES, *list_alternatives(posterior.hierarchy)] if requested is True else requested
    posteriors, notes = fit_variants(refits, variants)
    if not (labels := list(posteriors)[1:]):
        return RobustnessSection({}, {}, notes)
    get_main_effects = cache(compute_main_effects)

    def get_contrast(name: str, variant: Posterior) -> ContrastResult:
        return get_main_effects(variant)[name]

    tables = {}
    statements: dict[str, list[str]] = {}
    for name in names:
        table = compute_robustness(refits, name, partial(get_contrast, name), 0.95, labels)
        quantity = posterior.get_quantity(name)
        tables[name] = table.set_plotter(partial(plot_robustness, table.copy(), quantity, "median"))
        statements[name] = []
        for label in table.index.unique("variant")[1:-1]:
            caveats = get_main_effects(posteriors[label])[name].table.notes
            warnings = select_notes(caveats, NoteKind.NOT_CONVERGED)
            # A refit that has not converged supports no verdict.
            statements[name] += [] if warnings else describe_survival(table, label)
            statements[name] += [add_source_name(warning, label) for warning in warnings]
    preferences = [x for table in tables.values() for x in describe_preferences(table, posterior)]
    overview = build_overview(posteriors[LAPSES]) if LAPSES in posteriors else None
    return RobustnessSection(tables, statements, [*dict.fromkeys(preferences), *notes], overview)
