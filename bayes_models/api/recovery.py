"""Parameter recovery and model recovery studies."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from os import PathLike
from typing import Literal

from ..comparison.ranking import validate_same_data
from ..data.dataset import Data
from ..errors import ModelError
from ..models.base import Model
from ..models.parameters import Prior
from ..plots.studies import plot_confusion, plot_recovery
from ..posterior.metadata import describe_model
from ..simulation.design import Design
from ..studies.model_recovery import run_model_recovery
from ..studies.parameter_recovery import run_parameter_recovery
from ..studies.runner import StudyOptions
from ..table import Table
from .arguments import describe_argument, is_pair
from .results import Fit
from .scenarios import add_convergence_warning, build_scenario


def recover_parameters(
    model: Model | Fit | Mapping[str, Model],
    design: Design | Data | Mapping[str, Design | Data] | None = None,
    population: Mapping[str, object] | None = None,
    *,
    group: str | Sequence[str] | None = None,
    priors: Mapping[str, Prior | Mapping[str, float]] | None = None,
    replicates: int = 20,
    interval: float = 0.95,
    seed: int = 0,
    folder: str | PathLike[str] | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: bool = True,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    target_accept: float | None = None,
) -> Table:
    """Measure how accurately fits of simulated data recover the true parameters.

    Parameters
    ----------
    model : Model, Fit or mapping of str to Model
        The model, or the models of a joint fit by task name. With a `Fit`, each replicate draws
        a population from its posterior and simulates new subjects on its design; `design`,
        `population`, `group` and `priors` must then be omitted.
    design : Design or Data, optional
        The subjects and trials, as in `simulate`; a mapping by task name for a joint fit.
    population : mapping, optional
        The true population, as in `simulate`; a mapping by task name for a joint fit.
    group : str or sequence of str, optional
        Group columns of the design's subjects, as in `simulate`.
    priors : mapping of str to Prior, optional
        Changes to the default priors, such as ``{"omega": bm.Prior(mean=0, sd=1)}``.
    replicates : int, default 20
        Number of simulated data sets.
    interval : float, default 0.95
        Probability mass of the credible intervals whose coverage is measured.
    seed : int, default 0
        The same seed gives the same result on any executor.
    folder : path, optional
        Output directory for finished replicates, from which the same call resumes. By default a
        directory under ``./studies`` that is named after the settings.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the replicates, in place of `workers`.
    workers : int, optional
        Number of local worker processes; one for each core by default.
    progress : bool, default True
        Whether to show a progress bar.
    draws : int, optional
        Draws per chain in each fit. The default is that of `fit`.
    tune : int, optional
        Warm-up draws per chain in each fit; 300 by default.
    chains : int, default 4
        Number of chains in each fit.
    target_accept : float, optional
        Target acceptance rate in each fit. The default is that of `fit`.

    Returns
    -------
    Table
        Bias, error, correlation and coverage of each parameter, for groups and for subjects.
        ``.replicates`` has each fit's diagnostics and ``.estimates`` its estimates.
        ``.plot(parameters, level="person")`` draws the estimates against the true values.

    Raises
    ------
    ModelError
        If the arguments are inconsistent, or every replicate fails.
    ValueError
        If an option is out of range, or `folder` holds a study with other settings.

    Examples
    --------
    >>> short = dict(replicates=2, draws=40, tune=40, chains=1, target_accept=0.8, workers=1)
    >>> table = bm.recover_parameters(fit, **short)
    >>> len(table.replicates)
    2
    """
    options = StudyOptions(
        replicates, seed, folder, executor, workers, progress, draws, tune, chains, target_accept
    )
    scenario = build_scenario(model, design, population, group, priors)
    table = run_parameter_recovery(scenario, interval, options)
    add_convergence_warning(table, [model])
    metadata = describe_model(scenario.hierarchy)
    quantities = {quantity.name: quantity for quantity in (*metadata.parameters, *metadata.derived)}
    return table.set_plotter(partial(plot_recovery, table.copy(), table.estimates, quantities))


def recover_models(
    models: Mapping[str, tuple[Model, Mapping[str, object]] | Fit],
    design: Design | Data | None = None,
    *,
    group: str | Sequence[str] | None = None,
    unit: Literal["subject", "trial"] = "subject",
    replicates: int = 20,
    seed: int = 0,
    folder: str | PathLike[str] | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: bool = True,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    target_accept: float | None = None,
) -> Table:
    """Measure how often LOO selects the model that generated the data.

    Parameters
    ----------
    models : mapping of str to (Model, mapping) or Fit
        By name: each model with its population as in `simulate`, or fits of the same data.
    design : Design or Data, optional
        The subjects and trials. It must be omitted with fits.
    group : str or sequence of str, optional
        Group columns of the design's subjects. It must be omitted with fits.
    unit : {"subject", "trial"}, default "subject"
        What is predicted: a new subject, or another trial of a fitted subject.
    replicates : int, default 20
        Number of data sets that are simulated from each model.
    seed : int, default 0
        The same seed gives the same result on any executor.
    folder : path, optional
        Output directory for finished replicates, from which the same call resumes. By default a
        directory under ``./studies`` that is named after the settings.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the replicates, in place of `workers`.
    workers : int, optional
        Number of local worker processes; one for each core by default.
    progress : bool, default True
        Whether to show a progress bar.
    draws : int, optional
        Draws per chain in each fit. The default is that of `fit`.
    tune : int, optional
        Warm-up draws per chain in each fit; 300 by default.
    chains : int, default 4
        Number of chains in each fit.
    target_accept : float, optional
        Target acceptance rate in each fit. The default is that of `fit`.

    Returns
    -------
    Table
        The confusion matrix: a row for each generating model, and a column for each selected
        model. It has ``.replicates``, ``.estimates`` and ``.plot()``.

    Raises
    ------
    DataError
        If the fits are of different data.
    ModelError
        If `models` has neither form, or every replicate fails.
    ValueError
        If an option is out of range, or `folder` holds a study with other settings.

    Examples
    --------
    >>> model_free = bm.fit(bm.models.TwoStepHybrid(fixed={"omega": 0}), data, "age_group", seed=1)
    >>> short = dict(replicates=2, draws=40, tune=40, chains=1, target_accept=0.8, workers=1)
    >>> bm.recover_models({"hybrid": fit, "model-free": model_free}, **short).shape
    (2, 2)
    """
    options = StudyOptions(
        replicates, seed, folder, executor, workers, progress, draws, tune, chains, target_accept
    )
    if not isinstance(models, Mapping) or not (
        all(isinstance(source, Fit) for source in models.values())
        or all(map(is_pair, models.values()))
    ):
        raise ModelError(
            "models must hold only (model, population) pairs or only fits; got "
            f"{describe_argument(models)}. Give the models by name: "
            '{"hybrid": (model, population), ...}.'
        )
    posteriors = {name: fit.posterior for name, fit in models.items() if isinstance(fit, Fit)}
    if posteriors:
        validate_same_data(posteriors, False)
    scenarios = {}
    for name, source in models.items():
        model, population = (source, None) if isinstance(source, Fit) else source
        scenarios[name] = build_scenario(model, design, population, group, None)
    table = run_model_recovery(scenarios, unit, options)
    add_convergence_warning(table, models.values())
    return table.set_plotter(partial(plot_confusion, table.copy()))
