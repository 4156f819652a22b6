"""Functions that create a `Fit`, and the prior predictive check."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike

from ..data.dataset import Data
from ..errors import ConvergenceWarning, ModelError
from ..hierarchy.builder import build_hierarchy, build_joint_hierarchy
from ..hierarchy.spec import Hierarchy
from ..models.base import Model
from ..models.parameters import Prior
from ..plots.checks import attach_check_plotters
from ..posterior.assembly import sample_posterior
from ..posterior.checks.user_statistic import StatisticFunction
from ..posterior.predictive import CheckOptions, run_prior_check
from ..sampling.base import SamplerOptions
from ..storage.checkpoint import sample_with_checkpoint
from ..storage.netcdf import load_posterior
from ..table import Table
from ..tasks.base import Task
from ..utils.bins import Bins
from ..utils.progress import Progress
from .arguments import describe_argument, is_pair
from .results import Fit


def run_fit(
    make_hierarchy: Callable[[], Hierarchy],
    title: str,
    options: SamplerOptions,
    checkpoint: str | PathLike[str] | None,
) -> Fit:
    """Sample the result of `make_hierarchy` under a progress bar, and warn if not converged."""
    with Progress(title, options.progress) as progress_bar:
        progress_bar.show_stage("compiling the model")
        arguments = (make_hierarchy(), options, progress_bar)
        if checkpoint is None:
            result = Fit(sample_posterior(*arguments))
        else:
            result = Fit(sample_with_checkpoint(*arguments, checkpoint))
    if not result.converged:
        warnings.warn(
            result.posterior.diagnostics.convergence_message, ConvergenceWarning, stacklevel=3
        )
    return result


def fit(
    model: Model,
    data: Data,
    group: str | Sequence[str] | None = None,
    *,
    effects: Mapping[str, str] | Sequence[str] | str | None = None,
    correlated: bool | Sequence[str] = False,
    correlated_by_group: bool = False,
    priors: Mapping[str, Prior | Mapping[str, float]] | None = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    target_accept: float | None = None,
    seed: int | None = None,
    progress: bool = True,
    checkpoint: str | PathLike[str] | None = None,
) -> Fit:
    """Fit a hierarchical model by Markov chain Monte Carlo.

    Ctrl-C stops it and keeps the draws made so far.

    Parameters
    ----------
    model : Model
        Cognitive model, such as ``bm.models.TwoStepHybrid()``.
    data : Data
        Trials returned by `read` or `simulate`.
    group : str or sequence of str, optional
        Columns of ``data.subjects``. Each combination of their levels has a separate mean and
        standard deviation for every parameter. By default all subjects form one group.
    effects : str or mapping of str to str, optional
        A formula by parameter, such as ``{"omega": "age_group + memory"}``, or one formula for
        all parameters. A column that varies within subjects gives each subject a slope.
        ``"omega ~ age"``, or a list of such formulas, names the parameter on the left.
    correlated : bool or sequence of str, default False
        The parameters that may correlate across subjects, or True for all.
    correlated_by_group : bool, default False
        Whether each group has its own correlations. By default the groups share them.
    priors : mapping of str to Prior, optional
        Changes to the default priors, such as ``{"omega": bm.Prior(mean=0, sd=1)}``.
    draws : int, optional
        Draws per chain. By default sampling stops when the chains have converged, which is
        after 250 to 4,000 draws.
    tune : int, optional
        Warm-up draws per chain; 100 by default.
    chains : int, default 4
        Number of chains.
    cores : int, optional
        Number of cores to use; by default all, up to 8. It does not change the draws.
    target_accept : float, optional
        Target acceptance rate; 0.8 by default. A higher one gives smaller steps.
    seed : int, optional
        The same seed gives the same draws. By default one is generated and stored in the fit.
    progress : bool, default True
        Whether to show a progress bar.
    checkpoint : path, optional
        File in which progress is kept. After a crash or Ctrl-C, the same call resumes from it
        and gives the same draws. It finally holds the fit, which the same call returns at once.

    Returns
    -------
    Fit
        Posterior draws, with methods for summaries, contrasts and checks.

    Raises
    ------
    DataError
        If `data` is invalid or lacks a column that `group` names.
    ModelError
        If `model` does not apply to the task, or an argument names an unknown parameter.
    ValueError
        If a sampler option is out of range.

    Warns
    -----
    ConvergenceWarning
        If R-hat exceeds 1.01, an effective sample size is below 400, or a transition diverged.

    Examples
    --------
    >>> fit = bm.fit(bm.models.TwoStepHybrid(), data, group="age_group", seed=1)
    >>> list(fit.contrast("omega").index)
    ['older - younger']
    """
    options = SamplerOptions(draws, tune, chains, cores, target_accept, seed, progress)
    make_hierarchy = partial(
        build_hierarchy, model, data, group, priors, effects, correlated, correlated_by_group
    )
    return run_fit(make_hierarchy, type(model).__name__, options, checkpoint)


def fit_joint(
    tasks: Mapping[str, tuple[Model, Data]],
    group: str | Sequence[str] | None = None,
    *,
    effects: Mapping[str, str] | Sequence[str] | str | None = None,
    correlated: bool | Sequence[str] | None = None,
    correlated_by_group: bool = False,
    priors: Mapping[str, Prior | Mapping[str, float]] | None = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    target_accept: float | None = None,
    seed: int | None = None,
    progress: bool = True,
    checkpoint: str | PathLike[str] | None = None,
) -> Fit:
    """Fit several tasks in one hierarchical model.

    Subjects are matched by ID, and need not have done every task.

    Parameters
    ----------
    tasks : mapping of str to (Model, Data)
        The model and data of each task, such as ``{"planning": (model, data), ...}``. A
        parameter that two of the models have is named ``"<task>.<parameter>"``.
    group : str or sequence of str, optional
        Columns of ``data.subjects``. Each combination of their levels has a separate mean and
        standard deviation for every parameter. By default all subjects form one group.
    effects : str or mapping of str to str, optional
        Formulas, as in `fit`. With ``effects="age"``, correlations are conditional on age.
    correlated : bool or sequence of str, optional
        The parameters that may correlate, or True for all. By default, those on which each
        model's headline quantities (such as ``beta_mb`` and ``mean_drift``) depend.
    correlated_by_group : bool, default False
        Whether each group has its own correlations. By default the groups share them.
    priors : mapping of str to Prior, optional
        Changes to the default priors, such as ``{"omega": bm.Prior(mean=0, sd=1)}``.
    draws : int, optional
        Draws per chain. By default sampling stops when the chains have converged, which is
        after 250 to 4,000 draws.
    tune : int, optional
        Warm-up draws per chain; 100 by default.
    chains : int, default 4
        Number of chains.
    cores : int, optional
        Number of cores to use; by default all, up to 8. It does not change the draws.
    target_accept : float, optional
        Target acceptance rate; 0.8 by default. A higher one gives smaller steps.
    seed : int, optional
        The same seed gives the same draws. By default one is generated and stored in the fit.
    progress : bool, default True
        Whether to show a progress bar.
    checkpoint : path, optional
        File in which progress is kept. After a crash or Ctrl-C, the same call resumes from it
        and gives the same draws. It finally holds the fit, which the same call returns at once.

    Returns
    -------
    Fit
        Posterior draws of all tasks. `Fit.correlations` relates their parameters.

    Raises
    ------
    DataError
        If the data of a task are invalid or lack a column that `group` names.
    ModelError
        If `tasks` does not hold at least two named (model, data) pairs.
    ValueError
        If a sampler option is out of range.

    Warns
    -----
    ConvergenceWarning
        If the convergence criteria of `fit` are not met.

    Examples
    --------
    >>> model = bm.models.TwoStepHybrid()
    >>> retest = bm.simulate(model, data, data.truth, seed=2)
    >>> tasks = {"test": (model, data), "retest": (model, retest)}
    >>> joint = bm.fit_joint(tasks, correlated=["test.omega", "retest.omega"], seed=1)
    >>> table = joint.correlations("test.omega", "retest.omega")
    """
    if not (
        isinstance(tasks, Mapping)
        and len(tasks) >= 2
        and all(isinstance(name, str) and name and is_pair(pair) for name, pair in tasks.items())
    ):
        raise ModelError(
            f"tasks must map names to (model, data) pairs; got {describe_argument(tasks)}. "
            'Give two or more tasks by name: {"planning": (model, data), "waiting": ...}.'
        )
    options = SamplerOptions(draws, tune, chains, cores, target_accept, seed, progress)
    make_hierarchy = partial(
        build_joint_hierarchy, tasks, group, priors, effects, correlated, correlated_by_group
    )
    return run_fit(make_hierarchy, "Joint model", options, checkpoint)


def prior_check(
    model: Model,
    data: Data,
    group: str | Sequence[str] | None = None,
    *,
    effects: Mapping[str, str] | Sequence[str] | str | None = None,
    correlated: bool | Sequence[str] = False,
    correlated_by_group: bool = False,
    priors: Mapping[str, Prior | Mapping[str, float]] | None = None,
    by: str | Sequence[str] | None = None,
    bins: Bins | Mapping[str, Bins] = None,
    statistic: StatisticFunction | Mapping[str, StatisticFunction] | None = None,
    draws: int = 200,
    interval: float = 0.95,
    seed: int | None = 0,
) -> Table:
    """Compare the task's behavioural signatures with simulations from the priors.

    Parameters
    ----------
    model : Model
        Cognitive model whose priors are checked.
    data : Data
        Trials that give the design and the observed signatures.
    group : str or sequence of str, optional
        Columns of ``data.subjects``. Each combination of their levels has a separate mean and
        standard deviation for every parameter. By default all subjects form one group.
    effects : str or mapping of str to str, optional
        A formula by parameter, such as ``{"omega": "age_group + memory"}``, or one formula for
        all parameters. A column that varies within subjects gives each subject a slope.
    correlated : bool or sequence of str, default False
        The parameters that may correlate across subjects, or True for all.
    correlated_by_group : bool, default False
        Whether each group has its own correlations. By default the groups share them.
    priors : mapping of str to Prior, optional
        Changes to the default priors, such as ``{"omega": bm.Prior(mean=0, sd=1)}``.
    by, bins, statistic : optional
        What is compared, as in `Fit.check`.
    draws : int, default 200
        Number of simulated studies.
    interval : float, default 0.95
        Proportion of the simulated studies that lie between ``lower`` and ``upper``.
    seed : int or None, default 0
        Seed of the simulations.

    Returns
    -------
    Table
        The rows and columns of `Fit.check`, with its ``.contrasts`` and ``.spread``.
        ``.plot(signatures)`` draws it.

    Raises
    ------
    DataError
        If the task defines no signatures.
    ValueError
        If `draws` is less than 2.

    Examples
    --------
    >>> table = bm.prior_check(bm.models.TwoStepHybrid(), data, "age_group", draws=20)
    >>> figure = table.plot("stay probability")
    """
    hierarchy = build_hierarchy(
        model, data, group, priors, effects, correlated, correlated_by_group
    )
    table = run_prior_check(hierarchy, CheckOptions(by, bins, statistic), draws, interval, seed)
    title = f"The priors of {hierarchy.task_blocks[0].bound_model.model.constructor_repr}"
    return attach_check_plotters(table, hierarchy.groups.labels, title, interval)


def load(
    path: str | PathLike[str],
    model: Model | Mapping[str, Model] | None = None,
    task: Task | type[Task] | Mapping[str, Task | type[Task]] | None = None,
) -> Fit:
    """Load a saved fit, without running any code from the file.

    Parameters
    ----------
    path : path
        File written by `Fit.save`.
    model : Model or mapping of str to Model, optional
        The fitted model, if it is user-defined; for a joint fit, the models by task name.
        Summaries and contrasts work without it.
    task : Task or mapping of str to Task, optional
        The task, if it is user-defined and ``model.tasks`` does not list it; for a joint fit,
        the tasks by name.

    Returns
    -------
    Fit
        The fit, with its draws and data.

    Raises
    ------
    DataError
        If `path` is not a readable saved fit.
    ModelError
        If `model` differs from the model that was fitted.

    Examples
    --------
    >>> fit.save("fit.nc")
    >>> bm.load("fit.nc").draws("omega").equals(fit.draws("omega"))
    True
    """
    return Fit(load_posterior(path, model, task))
