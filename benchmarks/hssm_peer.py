"""Sample HSSM for speed_peers.py. This script needs an environment with hssm and nutpie.

The model equals `DDM`: v, a, z and t vary by subject, with the same links and priors. HSSM's a is
half of DDM's. Its p_outlier=0.05 adds 0.05 / 20 to the density of each response, as
contaminant=0.05 does with contaminant_range=10. nutpie samples it on the faster of its back ends.
"""

import sys
import time
from typing import NamedTuple

import hssm
import numpy as np
import nutpie
import pandas as pd


class Hyperprior(NamedTuple):
    link: str
    mean: float
    sd: float
    between_subject_scale: float


HYPERPRIORS = {
    "v": Hyperprior("identity", 0, 2, 1),
    "a": Hyperprior("log", 0.7 - np.log(2), 0.7, 0.5),
    "z": Hyperprior("logit", 0, 0.5, 0.5),
    "t": Hyperprior("log", -0.7, 0.8, 0.5),
}
VARIABLE_NAMES = [
    f"{name}_{suffix}" for suffix in ("Intercept", "1|subj_idx_sigma") for name in HYPERPRIORS
]


def compile_model(trials, backend):
    """Compile the centred model of `trials`, which suits their 285 trials per subject."""
    regressions = [
        {
            "name": name,
            "formula": f"{name} ~ 1 + (1|subj_idx)",
            "link": prior.link,
            "prior": {
                "Intercept": {"name": "Normal", "mu": prior.mean, "sigma": prior.sd},
                "1|subj_idx": {
                    "name": "Normal",
                    "mu": 0,
                    "sigma": {"name": "HalfNormal", "sigma": prior.between_subject_scale},
                },
            },
        }
        for name, prior in HYPERPRIORS.items()
    ]
    model = hssm.HSSM(trials, include=regressions, p_outlier=0.05, noncentered=False)
    return nutpie.compile_pymc_model(model.pymc_model, backend=backend, var_names=VARIABLE_NAMES)


def count_gradients(trace):
    """Return each chain's number of gradient evaluations, including warm-up."""
    groups = ("warmup_sample_stats", "sample_stats")
    return sum(trace[group]["n_steps"].sum("draw").to_numpy() for group in groups)


def measure_gradient_milliseconds(model, seed):
    """Return the time per gradient evaluation in a short run of the sampler."""
    start_time = time.perf_counter()
    trace = nutpie.sample(
        model, tune=60, draws=5, chains=1, seed=seed, progress_bar=False, maxdepth=5
    )
    return 1000 * (time.perf_counter() - start_time) / count_gradients(trace)[0]


def run_benchmark(data_path, seed, chain_count, output_path):
    """Write each chain's draws and CPU seconds, and the gradient time, to `output_path`."""
    trials = pd.read_csv(data_path)
    trials["response"] = 2 * trials["response"] - 1
    trials["subj_idx"] = trials["subj_idx"].astype(str)
    models = {}
    milliseconds = {}
    for backend in ("numba", "jax"):
        model = compile_model(trials, backend)
        models[backend] = model
        milliseconds[backend] = min(measure_gradient_milliseconds(model, seed) for _ in range(2))
        timing = f"{milliseconds[backend]:.2f} ms per gradient"
        print(f"HSSM {hssm.__version__}, {backend}: {timing}", flush=True)
    fastest_backend = min(milliseconds, key=milliseconds.get)
    options = {"tune": 300, "draws": 500, "chains": chain_count, "cores": chain_count, "seed": seed}
    start_time = time.process_time()
    trace = nutpie.sample(models[fastest_backend], progress_bar=False, **options)
    cpu_seconds = time.process_time() - start_time
    gradient_counts = count_gradients(trace)
    np.savez(
        output_path,
        seconds=cpu_seconds * gradient_counts / gradient_counts.sum(),
        milliseconds=milliseconds[fastest_backend],
        draws=np.stack([trace["posterior"][name] for name in VARIABLE_NAMES], axis=-1),
    )


if __name__ == "__main__":
    run_benchmark(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
