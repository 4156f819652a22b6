"""Regression coefficients of a fit's formulas."""

import numpy as np
import pandas as pd

from ..errors import ModelError
from ..hierarchy.design.effects import expand_formula
from ..hierarchy.design.formula import evaluate_formula
from ..table import Table
from ..utils.notes import make_caption
from ..utils.types import FloatArray
from .caveats import collect_caveats
from .posterior import Posterior
from .summaries import describe_draws, format_interval_name


def compute_predictor_sds(posterior: Posterior) -> FloatArray:
    """Return the product of the SDs of each term's numeric predictors.

    `RegressionTerm.sd` covers plain columns only, so it is multiplied by the SD of each function,
    such as `log(age)`.
    """
    sds = np.array([term.sd for term in posterior.effects.terms])
    for name, formula in posterior.effects.formulas.items():
        if "(" not in formula:
            continue
        data = posterior.get_task_data(name)
        formula_design = expand_formula(formula, name, data, posterior.data, posterior.groups)
        for suffix, subject_design in formula_design.regressions.items():
            factors = {factor.expr for term in subject_design.spec.terms for factor in term.factors}
            function_sds: dict[str, float] = {}
            for factor in (factor for factor in factors if "(" in factor):
                matrix = evaluate_formula(
                    subject_design.parsed, f"0 + {factor}", subject_design.frame
                )
                function_sds |= {
                    subject_design.parsed.format_term(column, {}): matrix[column].std()
                    for column in matrix
                }
            for index in posterior.effects.get_term_indices(name + suffix):
                labels = posterior.effects.terms[index].name.split(" × ")
                sds[index] *= np.prod([function_sds.get(label, 1) for label in labels])
    return sds


def build_effects_table(posterior: Posterior, standardised: bool, interval: float) -> Table:
    """Return the coefficients of subject-level covariates, per SD if `standardised`."""
    terms = posterior.effects.terms
    if not terms:
        raise ModelError(
            "This fit has no effects of subject-level covariates. Fit with "
            "effects={'omega': 'age'}. Effects that change from trial to trial are in summary()."
        )
    draws = posterior.get_stacked_draws("effect") * (
        compute_predictor_sds(posterior) if standardised else 1
    )
    index = pd.MultiIndex.from_tuples(
        [(term.parameter, term.name) for term in terms], names=["parameter", "term"]
    )
    table = describe_draws(draws, index, interval)
    table["link"] = [posterior.get_quantity(term.parameter).link for term in terms]
    diagnostics = posterior.diagnostics.table.loc["effect"]
    table["r_hat"] = diagnostics["r_hat"].to_numpy()
    table["ess_bulk"] = diagnostics["ess_bulk"].to_numpy(int)
    return table.add_notes(
        *collect_caveats(posterior),
        *posterior.effects.notes,
        make_caption(
            f"Change on the link scale for {'one SD' if standardised else 'one unit'} of each "
            f"predictor. Posterior mean, {format_interval_name(interval)}, and probability of "
            "being over 0."
        ),
    )
