"""Runs a study's replicates on any executor, and resumes from saved replicates."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Protocol

import loky
import numpy as np
import pandas as pd

from ..errors import ModelError
from ..sampling.base import SamplerOptions, validate_integer
from ..table import Table
from ..utils.messages import format_count
from ..utils.notes import SIMULATED_NOTE, Note, NoteKind, make_warning
from ..utils.progress import Progress
from ..utils.types import Json
from .checkpoint import CheckpointStore, ReplicateKey, describe_conditions
from .executor import ExternalPool, LocalPool
from .replicate import (
    CONVERGED,
    FAILED,
    NOT_CONVERGED,
    ReplicateFitter,
    StudyCondition,
    describe_failure,
    run_replicate,
)

MAX_REPLICATES = 100_000
SMOKE_TEST_OPTIONS = SamplerOptions(draws=25, tune=10, chains=1, target_accept=0.6)
MANIFEST_SAMPLER_OPTIONS = ("draws", "tune", "chains", "target_accept")
REPLICATE_COLUMNS = ["status", "r_hat", "ess", "divergences", "problem", "fit_seconds", "seconds"]


class DaskClient(Protocol):
    """The part of `distributed.Client` that a study uses."""

    def get_executor(self, *, pure: bool) -> Executor: ...


@dataclass(frozen=True)
class StudyOptions:
    """The options that all studies share. The field names are public keywords."""

    replicates: int
    seed: int = 0
    folder: str | PathLike | None = None
    executor: Executor | DaskClient | None = None
    workers: int | None = None
    progress: bool = True
    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    target_accept: float | None = None

    def __post_init__(self) -> None:
        validate_integer("replicates", self.replicates, 2)
        if self.workers is not None:
            validate_integer("workers", self.workers, 1)
        validate_integer("seed", self.seed, 0)
        if self.replicates > MAX_REPLICATES:
            raise ValueError(
                f"replicates must be at most {MAX_REPLICATES:,}; got {self.replicates:,}."
            )
        if self.executor is not None and self.workers:
            raise ValueError(f"Pass executor= or workers=, not both; got workers={self.workers}.")
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise ValueError(
                f"executor must be an Executor or a Dask Client; got {self.executor!r:.60}."
            )

    @property
    def sampler_options(self) -> SamplerOptions:
        """The options of each fit, which runs on one core."""
        return SamplerOptions(
            self.draws, self.tune, self.chains, 1, self.target_accept, progress=False
        )


@dataclass(frozen=True, eq=False)
class StudyResults:
    """A study's results. Both tables start with the condition's label and the replicate index."""

    replicates: pd.DataFrame
    estimates: pd.DataFrame
    output_directory: Path

    def count_statuses(self, group_columns: list[str]) -> pd.DataFrame:
        """Count the replicates with each status, for each combination of `group_columns`."""
        indicators = pd.get_dummies(self.replicates.set_index(group_columns)["status"])
        statuses = [CONVERGED, NOT_CONVERGED, FAILED]
        indicators = indicators.reindex(columns=statuses, fill_value=False)
        return indicators.groupby(group_columns, sort=False).sum()

    def make_status_notes(self) -> list[Note]:
        """Return notes on the numbers of failed, unconverged and converged replicates."""
        replicates = self.replicates
        counts = Counter(replicates["status"])
        total = format_count(len(replicates), "replicate")
        warnings = []
        if counts[FAILED]:
            first_error = replicates.loc[replicates["status"] == FAILED, "problem"].iloc[0]
            message = (
                f"{counts[FAILED]} of {total} failed, so they have no estimates here. "
                f"The first: {first_error}"
            )
            warnings.append(make_warning(message))
        if counts[NOT_CONVERGED]:
            message = (
                f"{counts[NOT_CONVERGED]} of {total} did not converge, and are included "
                f"(R-hat over 1.05 in {(replicates['r_hat'] > 1.05).sum()}, divergences in "
                f"{(replicates['divergences'] > 0).sum()}, median least ESS "
                f"{replicates['ess'].median():.0f})."
            )
            warnings.append(make_warning(message, NoteKind.NOT_CONVERGED))
        summary = Note(f"{counts[CONVERGED]} of {total} converged; `.replicates` has each.")
        return [*warnings, SIMULATED_NOTE, summary]

    def build_result_table(self, table: pd.DataFrame, *notes: str) -> Table:
        """Return `table` with the status notes, `notes` and the per-replicate tables attached."""
        result = Table(table).add_notes(*self.make_status_notes(), *notes)
        return result.attach_attributes(
            replicates=Table(self.replicates),
            estimates=Table(self.estimates),
            folder=self.output_directory,
        )


def count_trials(condition: StudyCondition) -> int:
    """Return the number of trials in one data set of `condition`."""
    return sum(len(block.data.rows) for block in condition.scenario.hierarchy.task_blocks)


def run_smoke_test(conditions: Sequence[StudyCondition]) -> None:
    """Analyse the template data of the smallest condition in this process, with a short chain.

    An error in the settings is thus raised early, and the workers' compilation cache is filled.
    """
    condition = min(conditions, key=count_trials)
    rng = np.random.default_rng(0)
    scenario = condition.scenario
    dataset = replace(scenario.simulate_dataset(rng), hierarchy=scenario.hierarchy)
    condition.analyze_dataset(dataset, ReplicateFitter(SMOKE_TEST_OPTIONS, rng))


def open_pool(options: StudyOptions, job_count: int, stack: ExitStack) -> LocalPool | ExternalPool:
    """Return the pool that `options` request. `stack` shuts down a local pool."""
    if options.executor is None:
        worker_count = options.workers or loky.cpu_count(only_physical_cores=True)
        return stack.enter_context(LocalPool(min(worker_count, job_count)))
    if hasattr(options.executor, "get_executor"):
        return ExternalPool(options.executor.get_executor(pure=False))
    return ExternalPool(options.executor)


def get_replicate_result(future: Future[Json]) -> Json:
    """Return the result of `future`, or a description of its error. An interrupt is re-raised."""
    error = future.exception()
    return describe_failure(error) if isinstance(error, Exception) else future.result()


def make_replicate_jobs(
    conditions: Sequence[StudyCondition], keys: Sequence[ReplicateKey], options: StudyOptions
) -> dict[ReplicateKey, partial[Json]]:
    """Return a picklable job for each of `keys`, seeded by the study's seed and the key."""
    serialized_conditions = [condition.to_bytes() for condition in conditions]
    sampler_options = options.sampler_options
    return {
        key: partial(
            run_replicate,
            serialized_conditions[key.condition_index],
            sampler_options,
            (int(options.seed), *key),
        )
        for key in keys
    }


def collect_results(
    conditions: Sequence[StudyCondition],
    results: Mapping[ReplicateKey, Json],
    output_directory: Path,
) -> StudyResults:
    """Tabulate `results` in the order of their keys, or raise if every replicate failed."""
    replicate_rows = []
    estimate_tables = []
    for key, result in sorted(results.items()):
        label = {**conditions[key.condition_index].label, "replicate": key.replicate_index}
        diagnostics = {name: result.get(name, np.nan) for name in REPLICATE_COLUMNS}
        replicate_rows.append(label | diagnostics)
        if result["status"] != FAILED:
            estimate_tables.append(pd.DataFrame(label | result["estimates"]))
    if not estimate_tables:
        raise ModelError(f"Every replicate failed. The first: {replicate_rows[0]['problem']}")
    estimates = pd.concat(estimate_tables, ignore_index=True)
    return StudyResults(pd.DataFrame(replicate_rows), estimates, output_directory)


def run_study(
    study_name: str,
    conditions: Sequence[StudyCondition],
    analysis_settings: Mapping[str, object],
    options: StudyOptions,
) -> StudyResults:
    """Run the replicates of `conditions` that the output directory does not yet contain.

    `analysis_settings` has the other arguments on which the results depend, for the manifest.
    """
    sampler_options = options.sampler_options
    settings = {
        "study": study_name,
        "seed": int(options.seed),
        **{name: getattr(sampler_options, name) for name in MANIFEST_SAMPLER_OPTIONS},
        **analysis_settings,
    }
    keys = [
        ReplicateKey(condition_index, replicate_index)
        for replicate_index in range(options.replicates)
        for condition_index in range(len(conditions))
    ]
    with ExitStack() as stack:
        progress = stack.enter_context(Progress(study_name.capitalize(), options.progress))
        progress.show_stage("compiling")
        settings |= describe_conditions(conditions)
        store = CheckpointStore.from_settings(options.folder, settings)
        results = {key: result for key in keys if (result := store.read_replicate(key))}

        def show_progress() -> None:
            stage = f"{len(results)} of {len(keys)} replicates"
            progress.show_stage(stage, len(results) / len(keys))

        if pending_keys := [key for key in keys if key not in results]:
            pool = open_pool(options, len(pending_keys), stack)
            run_smoke_test(conditions)
            # The manifest follows the smoke test, so that invalid settings create no directory.
            store.write_manifest()
            show_progress()
            jobs = make_replicate_jobs(conditions, pending_keys, options)
            for key, future in stack.enter_context(closing(pool.iter_completed(jobs))):
                results[key] = get_replicate_result(future)
                # A failure is not saved, so that the next run repeats its replicate.
                if results[key]["status"] != FAILED:
                    store.save_replicate(key, results[key])
                show_progress()
    return collect_results(conditions, results, store.directory)
