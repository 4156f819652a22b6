"""Forecasts: a fit to each subject's early trials, scored on the later ones."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import DataError
from ..hierarchy.builder import apply_priors, bind_models
from ..hierarchy.likelihood import TaskBlock
from ..hierarchy.spec import Hierarchy
from ..hierarchy.variants import find_prior_overrides
from ..models.parameter_set import concatenate_parameter_sets
from ..numerics.moment_matching import estimate_elpd
from ..posterior.assembly import refit_posterior
from ..posterior.caveats import collect_caveats
from ..posterior.posterior import Posterior
from ..utils.parallel import map_numeric_in_threads
from ..utils.types import BoolArray
from .pointwise import (
    PointwiseJob,
    PredictionTarget,
    build_trial_index,
    find_scored_trials,
    make_trial_jobs,
)
from .scores import Score


def find_training_trials(task_block: TaskBlock, train: float) -> BoolArray:
    """Return a mask of each subject's first trials. `train` is a proportion or a trial count."""
    trial_matrix = task_block.data.rows
    if train >= 1:
        return trial_matrix.position < train
    training_counts = np.ceil(train * np.diff(trial_matrix.starts))
    return trial_matrix.position < training_counts[trial_matrix.subject_indices]


def build_training_hierarchy(hierarchy: Hierarchy, training_masks: list[BoolArray]) -> Hierarchy:
    """Restrict `hierarchy` to `training_masks`, and scale its default priors by those trials."""
    parts = {}
    for task_block, is_training in zip(hierarchy.task_blocks, training_masks, strict=True):
        trial_matrix = task_block.data.rows.select_trials(is_training)
        scales = task_block.bound_model.task.scales(trial_matrix)
        parts[task_block.label] = replace(task_block.data, rows=trial_matrix.with_columns(scales))
    data = hierarchy.with_parts(parts).data
    models = {label: bound_model.model for label, bound_model in hierarchy.bound_models.items()}
    bound_models = bind_models(models, data, hierarchy.effects)
    training_defaults = concatenate_parameter_sets(bound_models)
    quantities = apply_priors(training_defaults, find_prior_overrides(hierarchy))
    return replace(hierarchy, bound_models=bound_models, quantities=quantities, data=data)


def compute_forecast(posterior: Posterior, train: float, target: PredictionTarget) -> Score:
    """Fit each subject's first `train` trials, and predict each later trial one step ahead."""
    if not (0 < train < 1 or (train >= 1 and train == int(train))):
        raise ValueError(
            "train must be a proportion of each subject's trials between 0 and 1, or a positive "
            f"integer; got {train}."
        )
    task_blocks = posterior.hierarchy.task_blocks
    choice_scoring = target.get_choice_scoring(posterior)
    training_masks = [find_training_trials(task_block, train) for task_block in task_blocks]
    test_masks = [
        find_scored_trials(posterior, task_block, choice_scoring) & ~is_training
        for task_block, is_training in zip(task_blocks, training_masks, strict=True)
    ]
    if not any(map(np.any, test_masks)):
        raise DataError(f"With train={train} no trial is left to predict.")
    training_hierarchy = build_training_hierarchy(posterior.hierarchy, training_masks)
    refit = refit_posterior(posterior, training_hierarchy, "Early trials")

    def summarize_block(job: PointwiseJob) -> pd.DataFrame:
        log_predictive = job().log_predictive
        uniform_weights = np.full(log_predictive.shape, 1 / log_predictive.shape[1])
        relative_ess = refit.compute_relative_ess(log_predictive.sum(axis=0))
        estimates = estimate_elpd(uniform_weights, log_predictive, relative_ess)
        return pd.DataFrame(estimates).drop(columns="p")

    # A model's constants, such as an initial value, must also come from the training trials.
    hierarchy = replace(posterior.hierarchy, bound_models=refit.hierarchy.bound_models)
    jobs = make_trial_jobs(hierarchy, refit.subject_parameters, test_masks, choice_scoring)
    table = pd.concat(map_numeric_in_threads(summarize_block, jobs))
    table = table.set_axis(build_trial_index(posterior, test_masks))
    training_size = f"{100 * train:g}%" if train < 1 else f"{train:g}"
    description = (
        f"each later trial, one step ahead, from a fit to each person's first {training_size} of "
        "trials"
    )
    draw_count = len(refit.subject_parameters)
    return Score("forecast", target, table, draw_count, collect_caveats(refit), description)
