"""Sampling of a hierarchy, with adaptation and convergence checks between segments of the chains.

All chains advance together. Every decision depends on the iteration count and the draws alone, so
the result does not depend on the number of cores, on timing, or on a resumption from a checkpoint.
"""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from ..errors import ModelError
from ..hierarchy.coordinates import label_draws
from ..hierarchy.population import PopulationDraws
from ..hierarchy.spec import Hierarchy
from ..hierarchy.subject_parameters import SubjectParameters
from ..utils.parallel import create_thread_pool, get_thread_count
from ..utils.progress import Progress
from ..utils.types import FloatArray
from .adaptation import create_tuning, update_tuning
from .base import SamplerOptions
from .diagnostics import MAX_R_HAT, MAX_SUBJECT_R_HAT, MIN_DRAWS, Diagnostics, compute_r_hat
from .joint import JointDensity
from .pilot import run_pilot
from .subject_adaptation import STATE_COUNT
from .target import State, Target
from .trace import MOVES, Trace
from .transition import Kernel, MoveRecord, Tuning

TUNE = 100
TARGET_ACCEPT = 0.8
# Convergence is checked at these numbers of draws per chain.
DRAW_STAGES = (250, 300, 375, 450, 550, 700, 850, 1000, 1250, 1500, 2000, 2500, 3000, 3500, 4000)
# The tuning is updated at these fractions of the warm-up, and then at increasingly rare draws.
WARM_UP_FRACTIONS = (0.12, 0.33, 0.66, 1.0)
ADAPTATION_DRAWS = (100, 300, 700, 1500, 3000)
# A fit that has not converged by these draws runs this many iterations for each further draw.
THINNING = {1500: 2, 3000: 4}
MAX_EXTRA_ROUNDS = 8
MAX_SUSPECT_COUNT = 3  # subjects who get more rounds when the population has not mixed
SEGMENT_SECONDS = 0.25  # This is the latency of the progress bar and of a keyboard interrupt.


@dataclass(eq=False)
class Run:
    """Everything from which sampling continues."""

    seed: int
    tuning: Tuning
    states: list[State]
    generators: list[np.random.Generator]  # of each chain, followed by that of the adaptation
    trace: Trace
    adapted_at: int = 0  # the iteration of the latest adaptation


class Checkpoint(Protocol):
    """Storage for an unfinished run."""

    run: Run | None  # the run to resume

    def save_run(self, run: Run) -> None:
        """Receive `run` after each segment, and store it if that is due."""


@dataclass(frozen=True, eq=False)
class SamplingResult:
    """Unlabelled draws, with the chains concatenated, and a record of how they were sampled."""

    population: PopulationDraws
    subjects: SubjectParameters
    hyperparameter_positions: FloatArray  # (draw, coordinate)
    subject_r_hat: FloatArray  # (subject, parameter)
    statistics: dict[str, np.ndarray]  # each (chain, draw)
    seed: int
    tune: int
    target_accept: float
    is_interrupted: bool


class Sampler:
    """Runs chains on `hierarchy` until they have converged, or have the draws of `options`."""

    def __init__(self, hierarchy: Hierarchy, options: SamplerOptions, progress: Progress) -> None:
        progress.show_stage("compiling the sampler")
        self.target = Target(hierarchy)
        self.options = options
        self.progress = progress
        self.tune = int(options.tune or TUNE)
        self.target_accept = options.target_accept or TARGET_ACCEPT
        self.stages = DRAW_STAGES if options.draws is None else (int(options.draws),)
        self.adaptations = {max(1, round(x * self.tune)) for x in WARM_UP_FRACTIONS}
        self.adaptations |= {self.tune + x for x in ADAPTATION_DRAWS if x < self.stages[-1]}
        self.subject_r_hat = (0, np.empty(0))  # the latest, with its number of iterations

    def allocate_trace(self) -> Trace:
        return Trace.allocate(self.target, self.options.chains, self.tune + self.stages[-1])

    def start_run(self) -> Run:
        """Run the pilot, and return chains that have no iterations yet."""
        target = self.target
        chain_count = self.options.chains
        seed = secrets.randbits(32) if self.options.seed is None else int(self.options.seed)
        generators = np.random.Generator(np.random.SFC64(seed)).spawn(chain_count + 1)
        self.progress.show_stage("finding each person's modes")
        pilot = run_pilot(target, generators[-1])
        states = [pilot.draw_state(0) for _ in range(STATE_COUNT)]
        tuning = create_tuning(target, pilot.proposals, states, generators[-1])
        start = JointDensity(target, tuning.transform, states[0]).start
        if not (np.isfinite(start.log_density) and np.isfinite(start.gradient).all()):
            raise ModelError(
                "The likelihood or its gradient is not finite at any starting point. Check that "
                "the model works for every value that its parameters' links allow."
            )
        states = [pilot.draw_state(index) for index in range(chain_count)]
        return Run(seed, tuning, states, generators, self.allocate_trace())

    @np.errstate(all="ignore")
    def advance_chain(self, run: Run, stop: int, chain_index: int) -> None:
        """Run one chain of `run` up to the iteration `stop`."""
        tuning = run.tuning
        kernel = Kernel(self.target, tuning, run.generators[chain_index])
        state = run.states[chain_index]
        for iteration in range(run.trace.length, stop):
            records = {}
            divergence_count = 0.0
            for step in range(iteration * tuning.thinning, (iteration + 1) * tuning.thinning):
                state, record, has_moved = kernel.move_ensemble(state, step)
                if record:
                    records["ensemble"] = record
                if step % tuning.joint_period == 0:
                    state, record = kernel.move_jointly(state)
                    divergence_count += record.divergence_count
                    records["joint"] = record._replace(divergence_count=divergence_count)
            values = state._asdict() | {"has_moved": has_moved}
            for move, record in records.items():
                values |= {f"{move}_{name}": x for name, x in record._asdict().items()}
            run.trace.write_values(chain_index, iteration, values)
        run.states[chain_index] = state

    def compute_subject_r_hat(self, trace: Trace) -> FloatArray:
        """Return the R-hat of each subject's parameters, which is computed once for each length."""
        if self.subject_r_hat[0] != trace.length:
            self.subject_r_hat = (trace.length, compute_r_hat(trace["subjects"][:, self.tune :]))
        return self.subject_r_hat[1]

    def compute_population(self, trace: Trace) -> tuple[FloatArray, PopulationDraws]:
        """Return the positions after the warm-up, and their hyperparameters."""
        positions = np.concatenate(trace["position"][:, self.tune :])
        return positions, self.target.hyperparameters.compute_population(positions)

    def check_convergence(self, run: Run) -> bool:
        """Return whether more draws are needless. Give more work to subjects who need it."""
        _, population = self.compute_population(run.trace)
        draws = label_draws(self.target.hierarchy, population.values, self.options.chains)
        is_mixed = not Diagnostics.from_draws(draws, np.zeros(1, dtype=bool)).failed_criteria
        if not (is_mixed or run.trace.length in self.adaptations):
            return False
        r_hat = self.compute_subject_r_hat(run.trace).max(axis=1)
        # An unmixed population raises every R-hat, but one subject's modes may be the cause.
        threshold = max(MAX_R_HAT, np.sort(r_hat)[-MAX_SUSPECT_COUNT - 1 :][0])
        is_unmixed = r_hat > (MAX_SUBJECT_R_HAT if is_mixed else threshold)
        rounds = run.tuning.extra_rounds
        rounds = np.where(is_unmixed, np.clip(2 * rounds, 1, MAX_EXTRA_ROUNDS), rounds)
        thinning = THINNING.get(run.trace.length - self.tune, run.tuning.thinning)
        run.tuning = run.tuning._replace(extra_rounds=rounds, thinning=thinning)
        return is_mixed and not is_unmixed.any()

    def finish_segment(self, run: Run) -> bool:
        """Run any check and adaptation that are due, and return whether sampling is complete."""
        iteration = run.trace.length
        draw_count = iteration - self.tune
        if draw_count == self.stages[-1] or (
            draw_count in self.stages and self.check_convergence(run)
        ):
            return True
        if iteration in self.adaptations:
            kernel = Kernel(self.target, run.tuning, run.generators[-1])
            is_warm = iteration >= self.tune
            run.tuning = update_tuning(
                kernel, run.trace, run.adapted_at, self.target_accept, is_warm
            )
            run.adapted_at = iteration
        return False

    def advance_run(
        self, run: Run, pool: ThreadPoolExecutor, checkpoint: Checkpoint | None
    ) -> None:
        """Sample until `run` is complete, and pass it to `checkpoint` after each segment."""
        events = sorted(self.adaptations | {self.tune + x for x in self.stages})
        segment_length = 1
        while True:
            start = run.trace.length
            stop = min(start + segment_length, next(x for x in events if x > start))
            goal = next(x for x in self.stages if self.tune + x > start)
            stage = f"sampling {self.options.chains} × {goal:,} draws"
            self.progress.show_stage(stage, start / (self.tune + goal))
            start_time = time.perf_counter()
            list(pool.map(partial(self.advance_chain, run, stop), range(self.options.chains)))
            run.trace.length = stop
            seconds = time.perf_counter() - start_time
            segment_length = 1 + int(SEGMENT_SECONDS * (stop - start) / seconds)
            if self.finish_segment(run):
                return
            if checkpoint:
                checkpoint.save_run(run)

    def complete_run(self, run: Run, checkpoint: Checkpoint | None) -> SamplingResult:
        """Finish `run`, or after a keyboard interrupt, return the draws that it has."""
        core_count = self.options.cores or get_thread_count()
        chain_count = self.options.chains
        is_interrupted = False
        nested_thread_count = max(1, core_count // chain_count)
        with create_thread_pool(min(core_count, chain_count), nested_thread_count) as pool:
            try:
                self.advance_run(run, pool, checkpoint)
            except KeyboardInterrupt:
                if run.trace.length < self.tune + MIN_DRAWS:
                    raise
                is_interrupted = True
        self.progress.show_stage("summarising")
        trace = run.trace
        positions, population = self.compute_population(trace)
        statistics = {
            f"{move}_{name}": trace[f"{move}_{name}"][:, self.tune :].copy()
            for move in MOVES
            for name in MoveRecord._fields[:2]
        }
        statistics["diverging"] = trace["joint_divergence_count"][:, self.tune :] > 0
        subjects = (np.concatenate(trace[x][:, self.tune :]) for x in ("subjects", "components"))
        return SamplingResult(
            population=population,
            subject_r_hat=self.compute_subject_r_hat(trace),
            subjects=SubjectParameters(*subjects),
            hyperparameter_positions=positions,
            statistics=statistics,
            seed=run.seed,
            tune=self.tune,
            target_accept=self.target_accept,
            is_interrupted=is_interrupted,
        )


@np.errstate(all="ignore")
def sample_hierarchy(
    hierarchy: Hierarchy,
    options: SamplerOptions,
    progress: Progress,
    checkpoint: Checkpoint | None = None,
) -> SamplingResult:
    """Sample the posterior of `hierarchy` with `options`, reporting each stage to `progress`."""
    # The matrices are small, and a single thread fixes the order of summation.
    with threadpool_limits(1):
        sampler = Sampler(hierarchy, options, progress)
        if checkpoint and (run := checkpoint.run):
            run.trace = sampler.allocate_trace().copy_from(run.trace)
        else:
            run = sampler.start_run()
        return sampler.complete_run(run, checkpoint)
