"""Model recovery: how often LOO selects each model on data simulated from each model."""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from ..comparison.loo import compute_elpd, find_high_pareto_k
from ..comparison.pointwise import PredictionTarget, Unit
from ..comparison.ranking import validate_same_data
from ..errors import ModelError
from ..hierarchy.spec import Hierarchy
from ..table import Table
from ..utils.notes import make_caption, make_warning
from .replicate import ReplicateFitter, StudyCondition
from .runner import StudyOptions, run_study
from .scenario import Scenario, SimulatedDataset, get_trial_matrices, with_outcomes


def score_candidates(
    candidates: Mapping[str, Hierarchy],
    target: PredictionTarget,
    dataset: SimulatedDataset,
    fitter: ReplicateFitter,
) -> pd.DataFrame:
    """Fit each of `candidates` to `dataset`, and return one row of LOO results for each."""
    trial_matrices = get_trial_matrices(dataset.hierarchy)
    posteriors = {
        name: fitter.fit_hierarchy(with_outcomes(hierarchy, trial_matrices))
        for name, hierarchy in candidates.items()
    }
    validate_same_data(posteriors, is_choice_only=False)
    scores = [
        compute_elpd(posterior, target, include_loo=True, repair=True)["loo"]
        for posterior in posteriors.values()
    ]
    return pd.DataFrame(
        {
            "fitted": list(posteriors),
            "elpd": [score.elpd for score in scores],
            "high_pareto_k": [
                len(find_high_pareto_k(score.pointwise, score.draw_count)) for score in scores
            ],
        }
    )


def run_model_recovery(
    scenarios: Mapping[str, Scenario], unit: Unit, options: StudyOptions
) -> Table:
    """Return the confusion matrix of the models in `scenarios`, selected by LOO on `unit`."""
    if len(scenarios) < 2:
        raise ModelError(f"models must have two or more entries; got {len(scenarios)}.")
    candidates = {name: scenario.hierarchy for name, scenario in scenarios.items()}
    analyze_dataset = partial(score_candidates, candidates, PredictionTarget(unit))
    conditions = [
        StudyCondition({"source": name}, scenario, analyze_dataset)
        for name, scenario in scenarios.items()
    ]
    results = run_study("model-recovery", conditions, {"unit": unit}, options)
    by_replicate = results.estimates.groupby(["source", "replicate"])
    selected = results.estimates.loc[by_replicate["elpd"].idxmax()]
    matrix = pd.crosstab(selected["source"], selected["fitted"], normalize="index")
    matrix = matrix.reindex(columns=list(candidates), fill_value=0.0).reindex(list(candidates))
    matrix = matrix.rename_axis(index="simulated from", columns="won by")
    notes = []
    if unreliable_count := (by_replicate["high_pareto_k"].sum() > 0).sum():
        message = f"a Pareto k stayed high in {unreliable_count} of the replicates."
        notes.append(make_warning(message))
    caption = make_caption(
        f"The share of {options.replicates} studies that each model won, by LOO (unit: {unit}). "
        f"Its Monte Carlo error is at most {0.5 / options.replicates**0.5:.2f}."
    )
    return results.build_result_table(matrix, *notes, caption)
