"""Summary tables of groups and of subjects."""

from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..sampling.diagnostics import compute_diagnostics
from ..table import Table, format_interval
from ..utils.messages import format_count, format_list
from ..utils.notes import NoteKind, make_caption, make_warning, to_note
from ..utils.types import BoolArray, FloatArray
from .caveats import collect_caveats
from .conditions import describe_fit_settings
from .formula_fit import find_contradicted
from .intervals import compute_interval, compute_point_estimates, describe_medians
from .posterior import Posterior

# A group mean is prior-dominated if its posterior SD exceeds this proportion of the prior SD and
# its posterior mean is within one prior SD of the prior mean.
PRIOR_DOMINANCE_SD_RATIO = 0.8


def format_interval_name(interval: float) -> str:
    return f"{100 * interval:g}% equal-tailed credible interval"


def compute_strict_interval(draws: FloatArray, interval: float) -> FloatArray:
    """Return each column's interval, or NaN if its quantity is undefined in any draw."""
    is_undefined = np.isnan(draws).any(axis=0)
    return np.where(
        is_undefined, np.nan, compute_interval(np.where(is_undefined, 0, draws), interval)
    )


def describe_draws(draws: FloatArray, index: pd.Index, interval: float) -> Table:
    """Return a row of summary statistics for each column of `draws`, labelled by `index`."""
    lower, upper = compute_strict_interval(draws, interval)
    points, is_median = compute_point_estimates(draws, interval)
    p_positive = np.where(np.isnan(draws), np.nan, draws > 0).mean(axis=0)
    table = Table({"mean": points, "lower": lower, "upper": upper, "p_positive": p_positive}, index)
    return table.add_notes(*describe_medians(index[is_median]))


def is_prior_dominated(posterior: Posterior, name: str) -> BoolArray:
    """Return, for each group, whether the prior dominates a parameter that `name` depends on."""
    flags = [np.zeros(len(posterior.groups.labels), dtype=bool)]
    for source in posterior.find_dependencies(name):
        prior = posterior.quantities[source].prior
        z = (posterior.get_group_draws(source, "link").to_numpy() - prior.mean) / prior.sd
        flags.append(
            (z.std(axis=(0, 1)) > PRIOR_DOMINANCE_SD_RATIO) & (abs(z.mean(axis=(0, 1))) < 1)
        )
    return np.any(flags, axis=0)


def describe_prior_dominance(posterior: Posterior, names: list[str]) -> list[str]:
    """Return a warning that lists the prior-dominated quantities among `names`, if any."""
    dominated_names = [name for name in names if is_prior_dominated(posterior, name).any()]
    if not dominated_names:
        return []
    return [make_warning(f"the data hardly moved {format_list(dominated_names)} from the prior.")]


def find_contradicted_parameters(posterior: Posterior) -> list[str]:
    """Return the parameters in which the groups differ by more than their formulas allow."""
    group_count = len(posterior.groups.labels)
    if group_count == 1:
        return []
    weights = np.eye(group_count) - 1 / group_count
    names = [parameter.name for parameter in posterior.model.parameters]
    return [name for name in names if find_contradicted(posterior, name, weights).any()]


def build_summary(posterior: Posterior, interval: float) -> Table:
    """Return population estimates and diagnostics, indexed by (parameter, group)."""
    blocks = {}
    median_labels = []
    contradicted_names = find_contradicted_parameters(posterior)
    for name in posterior.quantities:
        columns: dict[str, ArrayLike] = {}
        for scale in ("median", "mean"):
            if set(contradicted_names) & set(posterior.find_dependencies(name)):
                columns |= dict.fromkeys([scale, f"{scale}_lower", f"{scale}_upper"], np.nan)
                continue
            draws = np.concatenate(posterior.get_group_draws(name, scale).to_numpy())
            lower, upper = compute_strict_interval(draws, interval)
            points, is_median = compute_point_estimates(draws, interval)
            columns |= {scale: points, f"{scale}_lower": lower, f"{scale}_upper": upper}
            groups = compress(posterior.groups.labels, is_median)
            median_labels += [f"the {scale} of {name} ({group})" for group in groups]
        if name in posterior.model.dependencies:
            columns["spread"] = np.nan
            medians = posterior.get_group_draws(name, "median").to_numpy()
            columns |= compute_diagnostics(medians)
            # A derived quantity may be constant or undefined, however well the chains mix.
            columns["r_hat"] = np.where(np.ptp(medians, axis=(0, 1)) > 0, columns["r_hat"], np.nan)
        else:
            between_subject_sd = posterior.idata["posterior"]["group_spread"].sel(parameter=name)
            columns["spread"] = between_subject_sd.mean(["chain", "draw"]).to_numpy()
            diagnostics = posterior.diagnostics.table.loc[["mean", "spread"]].xs(
                name, level="parameter"
            )
            aggregations = {"r_hat": "max", "ess_bulk": "min", "ess_tail": "min"}
            columns |= dict(diagnostics.groupby("group", sort=False).agg(aggregations))
        columns["hardly_moved"] = is_prior_dominated(posterior, name)
        blocks[name] = pd.DataFrame(columns, index=posterior.groups.labels)
    table = pd.concat(blocks, names=["parameter", "group"])
    sd_clause = ", beyond what a formula explains" if posterior.effects.terms else ""
    return Table(table.astype({"ess_bulk": int, "ess_tail": int})).add_notes(
        *collect_caveats(posterior),
        *describe_prior_dominance(posterior, list(posterior.quantities)),
        *(
            make_warning(
                f"the groups differ in {name} more than its formula allows, so their values "
                f"are left empty. Add {format_list(posterior.groups.columns)} to the formula."
            )
            for name in contradicted_names
        ),
        *describe_medians(median_labels),
        *describe_fit_settings(posterior),
        make_caption(
            f"{posterior.model.constructor_repr}. median (the typical person) and mean are the "
            "population's, on the natural scale; each is a posterior mean with its "
            f"{format_interval_name(interval)}. spread is the SD between people on the link "
            f"scale{sd_clause}."
        ),
    )


def build_overview(posterior: Posterior) -> Table:
    """Return the table that a fit displays, with a row per parameter and a column per group."""
    summary = build_summary(posterior, 0.95)
    sizes = posterior.idata["posterior"].sizes
    formatted_estimates = map(
        format_interval,
        summary["median"],
        summary["median_lower"],
        summary["median_upper"],
        strict=True,
    )
    names = pd.Index(posterior.quantities, name="parameter")
    table = Table(
        np.reshape(list(formatted_estimates), (len(names), -1)), names, posterior.groups.labels
    )
    subject_count_text = format_count(sizes["subject"], "person", "people")
    table.add_notes(
        make_caption(
            f"{posterior.model.constructor_repr}: {subject_count_text}, {sizes['chain']} × "
            f"{sizes['draw']:,} draws. Each group's median on the natural scale, with its "
            f"{format_interval_name(0.95)}. See summary()."
        ),
        *(note for note in summary.notes if to_note(note).kind != NoteKind.CAPTION),
    )
    if not posterior.diagnostics.failed_criteria:
        table.add_notes(posterior.diagnostics.convergence_message)
    components = posterior.attached_hierarchy.components if posterior.attached_hierarchy else []
    scalar_models = dict.fromkeys(
        term.bound_model.model.constructor_repr
        for component in components
        for term in component.terms
        if not term.is_batched
    )
    if scalar_models:
        table.add_notes(
            f"{format_list(scalar_models)} cannot be evaluated for several parameter values at "
            "once, so it is slower, with the same results. The usual cause is a parameter that "
            "decides an index, the end of a loop, or which step scores a trial."
        )
    return table


def compute_subject_intervals(
    posterior: Posterior, points: pd.DataFrame, interval: float
) -> pd.DataFrame:
    """Return the columns `<name>_lower` and `<name>_upper`, which are empty where `points` is."""
    columns: dict[str, FloatArray] = {}
    # A mixture's share is the probability of an indicator, which has no interval.
    for name in filter(posterior.find_dependencies, posterior.quantities):
        has_estimate = points[name].notna().to_numpy()
        draws = posterior.get_applicable_subject_draws(name).to_numpy().reshape(-1, len(points))
        ends = np.full((2, len(points)), np.nan)
        ends[:, has_estimate] = compute_interval(draws[:, has_estimate], interval)
        columns |= {f"{name}_lower": ends[0], f"{name}_upper": ends[1]}
    return pd.DataFrame(columns, points.index)


def build_subject_table(posterior: Posterior, interval: float | None = 0.95) -> Table:
    """Return each subject's constrained point estimates, group, convergence flag and intervals."""
    table = Table(index=posterior.data.subjects.index)
    median_labels = []
    for name in posterior.quantities:
        table[name], is_median = posterior.estimate_subject_points(name)
        median_labels += [f"{name} of {subject}" for subject in table.index[is_median]]
    table["group"] = posterior.groups.by_subject
    table["chains_disagree"] = posterior.is_subject_unconverged
    interval_clause = ""
    if interval is not None:
        table = table.join(compute_subject_intervals(posterior, table, interval))
        interval_clause = f", with the ends of each {format_interval_name(interval)}"
    table.attrs["shrunk"] = True
    table.attrs["single_population"] = len(posterior.groups.labels) == 1 and not (
        posterior.effects.terms or posterior.model.correlated or posterior.model.owners
    )
    table.add_notes(
        *collect_caveats(posterior),
        *describe_medians(median_labels),
        make_caption(
            f"Posterior means on the natural scale{interval_clause}. They are shrunk toward each "
            "person's group, so do not test group differences on them: use contrast()."
        ),
    )
    if posterior.model.owners:
        table.add_notes(
            "A value is empty if the person did not do its task, or does not use its strategy."
        )
    return table
