"""The report's Bayes factors, and its statements of what they show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from ..comparison.evidence.bayes_factors import COLUMN_DESCRIPTION, compute_bayes_factors
from ..comparison.evidence.hypotheses import list_terms
from ..errors import DataError, ModelError
from ..posterior.contrasts import ContrastResult
from ..posterior.correlations import build_correlation_table
from ..posterior.intervals import find_interval_sign
from ..posterior.posterior import Posterior
from ..table import Table, format_number, get_warnings
from ..utils.notes import make_caption
from .robustness import MAX_DESCRIBED_CONTRASTS

# These are the conventional labels, by the smallest Bayes factor that earns each.
STRENGTHS = {100: "extreme", 30: "very strong", 10: "strong", 3: "moderate"}
# With more effects or correlations than this, only those of headline quantities are tested.
MAX_TESTS = 4
UNTESTED_SENTENCE = (
    "An interval that includes 0 does not show that the groups are equal. "
    "fit.compute_bayes_factor measures the evidence for that."
)


@dataclass(frozen=True, eq=False)
class EvidenceSection:
    """Statements on the headline contrasts by quantity, and on the effects and correlations."""

    contrast_statements: dict[str, list[str]] = field(default_factory=dict)
    other_statements: list[str] = field(default_factory=list)
    table: Table | None = None


def describe_bayes_factor(label: str, row: pd.Series, noun: str) -> str:
    """Return a sentence on the evidence in `row` for and against a `noun`, such as "effect"."""
    log_bf10 = row["log_bf10"]
    strength = next((x for limit, x in STRENGTHS.items() if abs(log_bf10) >= np.log(limit)), None)
    article = "an" if noun[0] in "aeiou" else "a"
    if strength is None:
        verdict = f"the data cannot tell whether there is {article} {noun}"
    else:
        verdict = f"{strength} evidence for {article if log_bf10 > 0 else 'no'} {noun}"
    others = row[["bf10_narrow", "bf10_wide"]]
    widths = ""
    if others.notna().all():
        widths = "; {} and {} with a prior half and twice as wide".format(
            *map(format_number, others)
        )
    return f"{label}: {verdict} (BF₁₀ = {format_number(row['bf10'])}{widths})."


def select_tests(posterior: Posterior) -> dict[tuple[str, str], tuple[str, Callable[[], Table]]]:
    """Return the noun and the computation of each effect and correlation that the report tests."""
    effects = [
        (x.name, term) for x in posterior.model.parameters for term in list_terms(posterior, x.name)
    ]
    pairs = []
    # Correlations by group would need a test for each group and contrast.
    if posterior.model.correlated and not posterior.population.correlations.by_group:
        pairs = list(build_correlation_table(posterior, (), (), 0.95).index)
    headline_names = {name for name, quantity in posterior.quantities.items() if quantity.headline}
    if len(effects) > MAX_TESTS:
        effects = [(name, term) for name, term in effects if name in headline_names]
    if len(pairs) > MAX_TESTS:
        pairs = [pair for pair in pairs if set(pair) <= headline_names]
    compute = partial(compute_bayes_factors, posterior)
    return {
        (name, f"effect of {term}"): ("effect", partial(compute, name, effect=term))
        for name, term in (effects if len(effects) <= MAX_TESTS else [])
    } | {
        (name, f"correlation with {other}"): (
            "correlation",
            partial(compute, name, correlation=other),
        )
        for name, other in (pairs if len(pairs) <= MAX_TESTS else [])
    }


def build_evidence_section(
    posterior: Posterior, main_effects: Mapping[str, ContrastResult], names: Sequence[str]
) -> EvidenceSection:
    """Test the contrasts of the quantities `names`, the effects and the correlations, if few."""
    statements: dict[str, list[str]] = {}
    tables: list[Table] = []
    rows = {}

    def compute_if_possible(compute_table: Callable[[], Table]) -> pd.DataFrame:
        try:
            tables.append(compute_table())
        except DataError, ModelError:
            return pd.DataFrame()
        return tables[-1].dropna(subset="log_bf10")

    for name in names:
        contrasts, _ = main_effects[name]
        statements[name] = []
        if len(contrasts) <= MAX_DESCRIBED_CONTRASTS:
            for label, row in compute_if_possible(
                partial(compute_bayes_factors, posterior, name)
            ).iterrows():
                statements[name].append(describe_bayes_factor(str(label), row, "difference"))
                rows[name, label] = row
        if not statements[name] and np.any(find_interval_sign(contrasts.dropna()) == 0):
            statements[name].append(UNTESTED_SENTENCE)
    other_statements = []
    tests = {} if posterior.attached_hierarchy is None else select_tests(posterior)
    for key, (noun, compute_table) in tests.items():
        for _, row in compute_if_possible(compute_table).iterrows():
            other_statements.append(describe_bayes_factor(", ".join(key), row, noun))
            rows[key] = row
    if not rows:
        return EvidenceSection(statements)
    table = Table(pd.DataFrame(rows).T.rename_axis(["parameter", "test"]))
    table.attrs["notes"] = list(dict.fromkeys(get_warnings(*tables)))
    caption = make_caption(f"Bayes factors for each value on its link scale. {COLUMN_DESCRIPTION}")
    return EvidenceSection(statements, other_statements, table.add_notes(caption))
