"""Bayes factors by the Savage-Dickey ratio: the prior over the posterior density at 0."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from ...hierarchy.hyperparameters import HyperparameterModel
from ...numerics.moment_matching import compute_log_mean_exp
from ...posterior.caveats import collect_caveats
from ...posterior.contrasts import Factors
from ...posterior.posterior import Posterior
from ...posterior.summaries import describe_prior_dominance
from ...table import Table
from ...utils.messages import format_list
from ...utils.notes import make_caption, make_warning
from ...utils.progress import Progress
from .hypotheses import HypothesisBuilder, HypothesisSet, list_terms
from .null_density import NullDensityEstimator
from .surfaces import Surfaces

COLUMNS = ["bf10", "log_bf10", "mcse", "bf10_narrow", "bf10_wide", "prior_sd"]
COLUMN_DESCRIPTION = (
    "bf10 over 1 is evidence that it is not 0, and under 1 that it is 0; from 1/3 to 3 the data "
    "cannot tell. mcse is the Monte Carlo error of log_bf10. The value's prior has the SD "
    "prior_sd; bf10_narrow and bf10_wide are for a prior half and twice as wide."
)
PRIOR_WIDTHS = (0.5, 2.0)
# A Bayes factor under another prior is left empty if reweighting leaves fewer draws than this.
MIN_REWEIGHTED_ESS = 10
MAX_FINITE_LOG = np.log(1e308)
MAX_RELIABLE_MCSE = 0.5


def compute_row(estimator: NullDensityEstimator, surfaces: Surfaces) -> list[float]:
    """Return the `COLUMNS` of the hypothesis of `surfaces`."""
    prior = surfaces.hypothesis.prior
    null_density = estimator.estimate_density(surfaces)
    log_bf10 = prior.log_null_density.value - null_density.value
    log_factors = [log_bf10]
    for width in PRIOR_WIDTHS:
        log_ratios = prior.compute_log_ratios(surfaces.values, width)
        is_reliable = 1 / np.sum(softmax(log_ratios) ** 2) >= MIN_REWEIGHTED_ESS
        log_change = float(compute_log_mean_exp(log_ratios))
        log_factors.append(log_bf10 + log_change if is_reliable else np.nan)
    bf10, *other_factors = np.exp(np.minimum(log_factors, MAX_FINITE_LOG))
    mcse = np.hypot(prior.log_null_density.mcse, null_density.mcse)
    return [bf10, log_bf10, mcse, *other_factors, prior.sd]


def select_hypotheses(
    builder: HypothesisBuilder,
    name: str,
    between: Factors,
    within: Factors,
    effect: str | None,
    correlation: str | None,
    control: str | Sequence[str],
) -> HypothesisSet:
    """Return the hypotheses that the arguments of `Fit.compute_bayes_factor` select."""
    if sum(map(bool, [between or within, effect, correlation])) > 1:
        raise ValueError(
            "Test contrasts (between=, within=), an effect= or a correlation=, one at a time; got "
            f"{between=}, {within=}, {effect=} and {correlation=}."
        )
    if correlation:
        return builder.build_correlation([name, correlation], control)
    if len(control):
        raise ValueError(f"control={control!r} requires correlation=.")
    has_one_group = len(builder.posterior.groups.labels) == 1
    if effect or (
        has_one_group and list_terms(builder.posterior, name) and not (between or within)
    ):
        return builder.build_effects(name, effect)
    return builder.build_contrasts(name, between, within)


def compute_bayes_factors(
    posterior: Posterior,
    name: str,
    between: Factors = None,
    within: Factors = None,
    effect: str | None = None,
    correlation: str | None = None,
    control: str | Sequence[str] = (),
    seed: int | None = None,
) -> Table:
    """Tabulate the Bayes factors of contrasts or effects of `name`, or of a correlation."""
    posterior.validate_unextended()
    model = HyperparameterModel(posterior.hierarchy)
    generator = posterior.make_generator(seed)
    builder = HypothesisBuilder(posterior, model, generator)
    index, hypotheses, description, notes = select_hypotheses(
        builder, name, between, within, effect, correlation, control
    )
    estimator = NullDensityEstimator(posterior, generator)
    rows = []
    with Progress("Bayes factor", posterior.sampling.requested_options["progress"]) as progress:
        for row_index, hypothesis in enumerate(hypotheses):
            progress.show_stage(name, row_index / len(hypotheses))
            if hypothesis is None:
                rows.append([np.nan] * len(COLUMNS))
                continue
            rows.append(compute_row(estimator, Surfaces(posterior, model, hypothesis)))
    table = Table(rows, index, COLUMNS)
    is_tested = np.array([hypothesis is not None for hypothesis in hypotheses])
    if not is_tested.all():
        notes.append(f"This model cannot test {format_list(index[~is_tested])}.")
    if len(imprecise_labels := index[is_tested & ~(table["mcse"] <= MAX_RELIABLE_MCSE)]):
        notes.append(
            make_warning(
                f"mcse is over {MAX_RELIABLE_MCSE} for {format_list(imprecise_labels)}, so report "
                "only the order of magnitude."
            )
        )
    return table.add_notes(
        *collect_caveats(posterior),
        *describe_prior_dominance(posterior, [name]),
        *notes,
        make_caption(f"Bayes factor for {description}. {COLUMN_DESCRIPTION}"),
    )
