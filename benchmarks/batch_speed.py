"""Time the batched likelihood of each built-in model beside its gradient, on one thread.

Run `python benchmarks/batch_speed.py`, optionally with the names of some models.
"""

import sys
import time
import timeit
from functools import partial

import numpy as np
import pandas as pd

import bayes_models as bm
from bayes_models.hierarchy.binding import bind_model
from bayes_models.hierarchy.builder import build_hierarchy
from bayes_models.utils.parallel import limit_to_one_thread

SUBJECT_COUNT = 20
TRIAL_COUNT = 200
PARTICLE_COUNT = 64


def measure_model(model):
    """Return the CPU nanoseconds of `model` for each trial and parameter vector, by mode."""
    generator = np.random.default_rng(0)
    design = bm.Design(model.tasks[0], SUBJECT_COUNT, trials=TRIAL_COUNT)
    if model.tasks[0] is bm.tasks.Bandit:
        task = bm.tasks.Bandit(payoffs=[[0, 1], [0, 0, 1]])
        design = bm.Design(task, SUBJECT_COUNT, trials=TRIAL_COUNT)
    elif model.tasks[0] is bm.tasks.Dynamic:
        design = bm.examples.worthy_design(SUBJECT_COUNT // 2, TRIAL_COUNT)
    template = design.build_template(generator)
    bound_model = bind_model(model, template.task, template.rows)
    means, sds = np.transpose([(x.prior.mean, x.prior.sd) for x in bound_model.free])
    centers = generator.normal(means, 0.3 * sds, (SUBJECT_COUNT, len(means)))
    values = bound_model.evaluator.to_constrained(centers)
    params = pd.DataFrame(values, template.subjects.index, bound_model.names)
    data = bm.simulate(model, template, params, seed=1)
    (term,) = build_hierarchy(model, data).components[0].terms
    noise = generator.normal(size=(*centers.shape, PARTICLE_COUNT))
    particles = centers[..., None] + 0.15 * sds[:, None] * noise
    indices = np.arange(SUBJECT_COUNT)
    calls = {
        "gradient": partial(
            term.compute_gradient, np.concatenate(particles.mT), indices.repeat(PARTICLE_COUNT)
        ),
        "double": partial(term.compute_batches, particles, indices),
    }
    if term.batch_evaluator.single_limits is not None:
        calls["single"] = partial(term.compute_batches, particles, indices, single_precision=True)
    seconds = {
        name: min(timeit.repeat(call, timer=time.thread_time, repeat=7, number=1))
        for name, call in calls.items()
    }
    return 1e9 * pd.Series(seconds) / (len(data.rows) * PARTICLE_COUNT)


if __name__ == "__main__":
    names = sys.argv[1:] or [x for x in bm.models.__all__ if x not in ("Mixture", "Guessing")]
    with limit_to_one_thread():
        for name in names:
            nanoseconds = measure_model(getattr(bm.models, name)())
            print(name, nanoseconds.round(1).to_dict(), flush=True)
