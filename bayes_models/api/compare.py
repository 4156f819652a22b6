"""Functions that take several fits of the same data."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal

import pandas as pd

from ..comparison.evidence.ranking import rank_evidence
from ..comparison.pointwise import PredictionTarget, has_timings
from ..comparison.random_effects import run_selection
from ..comparison.ranking import collect_notes, find_shared_lapses, rank_scores, validate_same_data
from ..comparison.scores import CRITERIA, Score
from ..data.groups import GroupColumns, find_groups
from ..errors import DataError
from ..plots.comparisons import plot_comparison, plot_frequencies
from ..reporting.sections import ComparisonSection
from ..table import Table, get_warnings
from ..utils.messages import format_list, format_unknown_name
from ..utils.notes import NoteKind, select_notes
from .arguments import describe_argument
from .results import Fit, write_fit_report


def validate_fits(fits: Mapping[str, Fit]) -> dict[str, Fit]:
    """Return `fits` as a dictionary, or raise TypeError unless it maps names to fits."""
    is_mapping = isinstance(fits, Mapping)
    if not (is_mapping and fits and all(isinstance(fit, Fit) for fit in fits.values())):
        raise TypeError(
            f"fits must map names to Fit objects; got {describe_argument(fits)}. "
            'Give the fits by name: {"hybrid": fit, "model-free": other}.'
        )
    return dict(fits)


def resolve_groups(fits: Mapping[str, Fit], group: GroupColumns) -> pd.Series:
    """Return each subject's group. If `group` is None, use the fit with the most groups."""
    reference_fit = max(fits.values(), key=lambda fit: len(fit.posterior.groups.labels))
    ids = reference_fit.posterior.data.subjects.index
    # `Fit.data` may have gained a column, or been sorted, since the fit.
    subjects = reference_fit.data.subjects.reindex(ids)
    groups = find_groups(subjects, group) if group else reference_fit.posterior.groups
    return pd.Series(groups.by_subject, ids)


def compare_evidence(fits: Mapping[str, Fit]) -> Table:
    """Rank `fits` by their marginal likelihoods."""
    posteriors = {name: fit.posterior for name, fit in fits.items()}
    if find_common_outcomes(fits) == "choices":
        raise DataError(
            "Only some of the fits model response times, so their evidence is for different data. "
            "Compare them with criterion='loo' and outcomes='choices'."
        )
    validate_same_data(posteriors, is_choice_only=False)
    return rank_evidence(posteriors, {name: fit._log_evidence for name, fit in fits.items()})


def compare(
    fits: Mapping[str, Fit],
    criterion: Literal["loo", "waic", "forecast", "evidence"] = "loo",
    unit: Literal["subject", "trial"] | None = None,
    *,
    outcomes: Literal["all", "choices"] = "all",
    group: str | Sequence[str] | None = None,
    refit: bool = False,
    train: float = 0.75,
) -> Table:
    """Rank fits of the same data by their expected log predictive density (elpd) or evidence.

    Parameters
    ----------
    fits : mapping of str to Fit
        The fits by name.
    criterion : {"loo", "waic", "forecast", "evidence"}, default "loo"
        The estimator of the elpd. "forecast" refits each model to the early trials. "evidence"
        ranks by the marginal likelihood instead, and takes none of the other arguments.
    unit : {"subject", "trial"}, optional
        What is predicted; a new subject by default. A forecast always predicts trials.
    outcomes : {"all", "choices"}, default "all"
        "choices" scores only the choices, so that models with and without response times can
        be compared.
    group : str or sequence of str, optional
        Group columns for ``.by_group``. By default, those of the fit with the most groups.
    refit : bool, default False
        For LOO: whether to refit without each subject whose Pareto k stays too high.
    train : float or int, default 0.75
        For a forecast: the proportion, or number, of each subject's trials that are fitted.

    Returns
    -------
    Table
        One row for each fit, best first. ``elpd_diff`` and ``se_diff`` are relative to the
        best. It has ``.by_group``, ``.by_person`` and ``.plot()``. For "evidence", the
        columns are ``log_evidence``, its ``mcse``, ``log_bf`` and the model's ``probability``.

    Raises
    ------
    DataError
        If the fits are of different data or outcomes.
    TypeError
        If `fits` does not map names to fits.
    ValueError
        If `criterion` is unknown, or does not allow `unit`, `outcomes`, `group` or `refit`.

    Examples
    --------
    >>> model_free = bm.fit(bm.models.TwoStepHybrid(fixed={"omega": 0}), data, "age_group")
    >>> table = bm.compare({"hybrid": fit, "model-free": model_free}, "waic")
    >>> float(table["elpd_diff"].iloc[0])
    0.0
    """
    fits = validate_fits(fits)
    if criterion == "evidence":
        if unit == "trial" or outcomes != "all" or group or refit:
            raise ValueError(
                "criterion='evidence' is the probability of all the data; got "
                f"{unit=}, {outcomes=}, {group=} and {refit=}."
            )
        return compare_evidence(fits)
    if criterion not in CRITERIA:
        raise ValueError(format_unknown_name("criterion", criterion, [*CRITERIA, "evidence"]))
    if criterion == "forecast" and unit == "subject":
        raise ValueError("criterion='forecast' requires unit='trial'; got unit='subject'.")
    if refit and criterion != "loo":
        raise ValueError(f"refit=True requires criterion='loo'; got criterion={criterion!r}.")
    prediction_unit = unit or "subject"
    is_choice_only = PredictionTarget(prediction_unit, outcomes).is_choice_only
    posteriors = {name: fit.posterior for name, fit in fits.items()}
    validate_same_data(posteriors, is_choice_only)
    groups = resolve_groups(fits, group)
    lapses = find_shared_lapses(posteriors, is_choice_only)

    def compute_score(fit: Fit, lapse: float) -> Score:
        if criterion == "loo":
            return fit.loo(prediction_unit, outcomes=outcomes, lapse=lapse, refit=refit)
        if criterion == "waic":
            return fit.waic(prediction_unit, outcomes=outcomes, lapse=lapse)
        return fit.forecast(train, outcomes=outcomes, lapse=lapse)

    scores = {name: compute_score(fit, lapses[name]) for name, fit in fits.items()}
    is_converged = {
        name: not select_notes(score.fit_notes, NoteKind.NOT_CONVERGED)
        for name, score in scores.items()
    }
    table = rank_scores(scores, is_converged, groups)
    return table.set_plotter(partial(plot_comparison, table.copy(), table.by_person))


def select_models(
    fits: Mapping[str, Fit] | pd.DataFrame,
    group: str | Sequence[str] | pd.Series | None = None,
    *,
    outcomes: Literal["all", "choices"] = "all",
    interval: float = 0.95,
) -> Table:
    """Estimate the frequency of each model among subjects, by random-effects selection.

    Parameters
    ----------
    fits : mapping of str to Fit, or DataFrame
        Fits by name, whose evidence is each subject's LOO elpd; or log evidence with a row for
        each subject and a column for each model.
    group : str, sequence of str or Series, optional
        With fits, which must have been made without groups: columns of ``data.subjects``.
        With a DataFrame: each subject's group.
    outcomes : {"all", "choices"}, default "all"
        "choices" scores only the choices, so that models with and without response times can
        be compared.
    interval : float, default 0.95
        Probability mass of the equal-tailed credible intervals.

    Returns
    -------
    Table
        The ``frequency`` of each model in each group, with its interval. It has
        ``.by_person``, ``.differences`` (between groups) and ``.plot()``.

    Raises
    ------
    DataError
        If the fits are of different data, `group` is combined with fits that have groups or
        covariates, or `group` is a column name and `fits` is a DataFrame.
    TypeError
        If `fits` is neither a DataFrame nor a mapping of names to fits.

    Examples
    --------
    >>> evidence = pd.DataFrame({"a": [-10.0, -12.0, -9.0], "b": [-14.0, -11.0, -15.0]})
    >>> frequencies = bm.select_models(evidence)["frequency"]
    """
    if isinstance(fits, pd.DataFrame):
        if isinstance(group, str):
            raise DataError(
                f"With a table of log evidence, group= is a Series by subject; got {group!r}. "
                f"Pass data.subjects[{group!r}]."
            )
        groups = None if group is None else pd.Series(group, fits.index)
        table = run_selection(fits, groups, interval, get_warnings(fits))
    else:
        fits = validate_fits(fits)
        posteriors = {name: fit.posterior for name, fit in fits.items()}
        grouped_names = [
            name
            for name, posterior in posteriors.items()
            if len(posterior.groups.labels) > 1 or posterior.effects.terms
        ]
        if group and grouped_names:
            raise DataError(
                f"{format_list(grouped_names)} was fitted with groups or covariates, which would "
                f"leak into each subject's evidence. To compare frequencies by group={group!r}, "
                "fit without group=."
            )
        is_choice_only = PredictionTarget("subject", outcomes).is_choice_only
        validate_same_data(posteriors, is_choice_only)
        lapses = find_shared_lapses(posteriors, is_choice_only)
        groups = resolve_groups(fits, group) if group else None
        scores = {
            name: fit.loo(outcomes=outcomes, lapse=lapses[name]) for name, fit in fits.items()
        }
        evidence = pd.DataFrame({name: score.by_person for name, score in scores.items()})
        table = run_selection(evidence, groups, interval, collect_notes(scores))
    return table.set_plotter(partial(plot_frequencies, table.copy()))


def find_common_outcomes(fits: Mapping[str, Fit]) -> Literal["all", "choices"]:
    """Return "choices" if only some of the `fits` model response times, and otherwise "all"."""
    return "all" if len({has_timings(fit.posterior) for fit in fits.values()}) == 1 else "choices"


def report(
    fits: Mapping[str, Fit],
    path: str | PathLike[str],
    *,
    title: str | None = None,
    robustness: bool | str | Sequence[str] = True,
) -> Path:
    """Write one self-contained HTML report of one or more fits of the same data.

    Parameters
    ----------
    fits : mapping of str to Fit
        The fits by name. Several are compared by LOO and WAIC, and the best comes first.
    path : path
        The HTML file to write. An existing file is replaced.
    title : str, optional
        The heading of the page. By default, the name of the data's file.
    robustness : bool, str or sequence of str, default True
        True fits the best model again with lapses, and as each of its ``alternatives``, and
        states whether each headline contrast survives. False skips these fits. Labels select
        the variants of `Fit.check_robustness` instead.

    Returns
    -------
    Path
        The file that was written.

    Raises
    ------
    DataError
        If the fits are of different data.
    TypeError
        If `fits` does not map names to fits.

    Examples
    --------
    >>> bm.report({"hybrid": fit}, "report.html", robustness=False).name
    'report.html'
    """
    fits = validate_fits(fits)
    if len(fits) == 1 or any(fit.posterior.attached_hierarchy is None for fit in fits.values()):
        return write_fit_report(fits, None, path, title, robustness)
    outcomes = find_common_outcomes(fits)
    comparison = ComparisonSection(
        loo=compare(fits, "loo", outcomes=outcomes), waic=compare(fits, "waic", outcomes=outcomes)
    )
    ranked_fits = {name: fits[name] for name in comparison.loo.index}
    return write_fit_report(ranked_fits, comparison, path, title, robustness)
