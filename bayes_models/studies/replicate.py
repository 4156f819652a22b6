"""One replicate of a study: a simulated data set and its analysis, which a worker runs."""

import pickle
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import cloudpickle
import numpy as np
import pandas as pd

from ..hierarchy.spec import Hierarchy
from ..posterior.assembly import sample_posterior
from ..posterior.posterior import Posterior
from ..sampling.base import SamplerOptions
from ..utils.parallel import limit_to_one_thread
from ..utils.progress import Progress
from ..utils.types import Json
from .scenario import Scenario, SimulatedDataset

CONVERGED = "converged"
NOT_CONVERGED = "not converged"
FAILED = "failed"
# The threads of a process share PyTensor's configuration, which building a graph modifies.
PYTENSOR_CONFIG_LOCK = threading.Lock()


@dataclass
class ReplicateFitter:
    """Samples each posterior of one replicate, and retains them for their diagnostics."""

    sampler_options: SamplerOptions
    rng: np.random.Generator
    posteriors: list[Posterior] = field(default_factory=list)

    def fit_hierarchy(self, hierarchy: Hierarchy) -> Posterior:
        """Sample the posterior of `hierarchy`, with a seed drawn from `rng`."""
        options = replace(self.sampler_options, seed=int(self.rng.integers(2**32)))
        posterior = sample_posterior(hierarchy, options, Progress("", False))
        if posterior.sampling.is_interrupted:
            raise KeyboardInterrupt
        self.posteriors.append(posterior)
        return posterior

    def summarize_diagnostics(self) -> Json:
        """Return the replicate's status, and the worst diagnostics over its fits."""
        all_diagnostics = [posterior.diagnostics for posterior in self.posteriors]
        problems = [
            problem for diagnostics in all_diagnostics for problem in diagnostics.failed_criteria
        ]
        return {
            "status": NOT_CONVERGED if problems else CONVERGED,
            "r_hat": max(
                float(diagnostics.table["r_hat"].max()) for diagnostics in all_diagnostics
            ),
            "ess": min(float(diagnostics.ess.min()) for diagnostics in all_diagnostics),
            "divergences": sum(diagnostics.divergence_count for diagnostics in all_diagnostics),
            "problem": "; ".join(problems),
            "fit_seconds": sum(posterior.sampling.seconds for posterior in self.posteriors),
        }


@dataclass(frozen=True, eq=False)
class StudyCondition:
    """One condition of a study: a scenario, and the analysis of each data set drawn from it."""

    label: Mapping[str, object]
    scenario: Scenario
    analyze_dataset: Callable[[SimulatedDataset, ReplicateFitter], pd.DataFrame]

    def to_bytes(self) -> bytes:
        """Pickle code by value, so that workers can load a model that a notebook defines."""
        return zlib.compress(cloudpickle.dumps(self), 1)


def run_replicate(
    serialized_condition: bytes, sampler_options: SamplerOptions, seed: tuple[int, ...]
) -> Json:
    """Simulate and analyse one data set. The estimates depend only on the arguments."""
    # A single thread also fixes the order of summation in BLAS.
    with PYTENSOR_CONFIG_LOCK, limit_to_one_thread():
        start_time = time.perf_counter()
        condition: StudyCondition = pickle.loads(zlib.decompress(serialized_condition))
        rng = np.random.default_rng(seed)
        fitter = ReplicateFitter(sampler_options, rng)
        try:
            dataset = condition.scenario.simulate_dataset(rng)
            estimates = condition.analyze_dataset(dataset, fitter).to_dict("list")
        except Exception as error:  # An extreme simulated population must not abort the study.
            return describe_failure(error)
        seconds = time.perf_counter() - start_time
        return fitter.summarize_diagnostics() | {"seconds": seconds, "estimates": estimates}


def describe_failure(error: BaseException) -> Json:
    """Return the result of a replicate that raised `error`."""
    return {"status": FAILED, "problem": f"{type(error).__name__}: {error!s:.300}"}
