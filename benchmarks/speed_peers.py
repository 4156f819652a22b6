"""Gradient times and effective sample sizes, compared with a PyTensor scan, Stan and HSSM.

ESS is per CPU second, including warm-up and the pilot, so it is independent of the chain count.
Each seed gives one default `bm.fit`, and one chain of the baseline.
"""

import subprocess
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import nutpie
import scan_models
from measuring import make_timer, measure_seconds, run_interleaved
from speed_calls import make_gradient_timer

import bayes_models as bm
from bayes_models.hierarchy.builder import build_hierarchy
from bayes_models.sampling.diagnostics import compute_diagnostics

SEED_COUNT = 3
DRAW_COUNT = 1000
TUNE = 300  # for the baselines
GROUP_VARIABLES = ["group_mean", "group_spread"]
warnings.simplefilter("ignore", bm.ConvergenceWarning)


def compile_numba_gradient(pymc_model):
    """Return the log density and gradient function that nutpie compiles for `pymc_model`."""
    return nutpie.compile_pymc_model(pymc_model).logp_func.vm.jit_fn


def compile_jax_gradients(pymc_model):
    """Return two JAX gradient functions of `pymc_model`: derived by JAX, and by PyTensor."""
    import jax
    from pymc.pytensorf import join_nonshared_inputs
    from pymc.sampling.jax import get_jaxified_graph
    from pytensor import grad

    (logp,), flat_input = join_nonshared_inputs(
        pymc_model.initial_point(), [pymc_model.logp()], pymc_model.value_vars
    )
    log_density = get_jaxified_graph([flat_input], [logp])
    functions = {
        "scan, JAX": jax.value_and_grad(lambda position: log_density(position)[0]),
        "scan, JAX by PyTensor": get_jaxified_graph([flat_input], [logp, grad(logp, flat_input)]),
    }

    def call_synchronously(function, position):
        return jax.block_until_ready(function(position))

    return {
        name: partial(call_synchronously, jax.jit(function)) for name, function in functions.items()
    }


def compare_gradients(model, data, functions, external_timers):
    """Time `functions`, which must equal the density of `bm.build`, and `external_timers`."""
    built_model = bm.build(model, data, "age_group")
    noncentered = compile_numba_gradient(built_model)
    position = np.concatenate(list(built_model.initial_point().values()), axis=None)
    position += np.random.default_rng(0).normal(0, 0.3, len(position))
    timers = dict(external_timers)
    for name, function in functions.items():
        for expected, actual in zip(noncentered(position), function(position), strict=True):
            np.testing.assert_allclose(expected, actual, rtol=1e-7, atol=1e-6)
        timers[name] = make_timer(function, position)
    timers["non-centred"] = make_timer(noncentered, position)
    timers["sampled"] = make_gradient_timer(build_hierarchy(model, data, "age_group"))
    for statistic, times in run_interleaved(timers).agg(["median", "min"]).iterrows():
        noncentered_ms = times.pop("non-centred")
        sampled_ms = times.pop("sampled")
        print(
            f"One gradient, {statistic}: bayes-models {noncentered_ms:.3f} ms; as sampled "
            f"{sampled_ms:.3f} ms"
        )
        for name, baseline_ms in times.items():
            ratios = f"{baseline_ms / noncentered_ms:.1f}x; {baseline_ms / sampled_ms:.1f}x"
            print(f"  {name}: {baseline_ms:.2f} ms, {ratios}", flush=True)


def stack_group_draws(posterior):
    """Return the draws of `GROUP_VARIABLES`, with shape (chain, draw, quantity)."""
    arrays = [np.asarray(posterior[name]) for name in GROUP_VARIABLES]
    return np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=-1)


def compute_ess_rate(name, runs):
    """Return the median over `runs`, pairs of draws and CPU seconds, of minimum ESS per second."""
    rates = []
    for draws, cpu_seconds in runs:
        diagnostics = compute_diagnostics(draws)
        min_ess = min(diagnostics["ess_bulk"].min(), diagnostics["ess_tail"].min())
        max_r_hat = diagnostics["r_hat"].max()
        rates.append(min_ess / cpu_seconds)
        print(f"  {name}: ESS {min_ess:.0f} in {cpu_seconds:.0f} s, R-hat {max_r_hat:.3f}")
    return np.median(rates)


def split_chains(draws, cpu_seconds):
    """Return one run per chain of `draws`, paired with its entry of `cpu_seconds`."""
    return zip(draws[:, None], cpu_seconds, strict=True)


def compare_ess_rates(baseline_name, baseline_runs, model, data, group, seed):
    """Print the ESS per CPU second of `baseline_runs` and of default fits of `model`."""

    def run_fit(seed_offset):
        start_time = time.process_time()
        fit = bm.fit(model, data, group, seed=seed + seed_offset)
        return stack_group_draws(fit.idata["posterior"]), time.process_time() - start_time

    bm.fit(model, data, group, draws=10, tune=10, target_accept=0.8)  # This compiles the model.
    baseline_rate = compute_ess_rate(baseline_name, baseline_runs)
    rate = compute_ess_rate("bayes-models", map(run_fit, range(SEED_COUNT)))
    print(
        f"ESS per CPU second: {baseline_name} {baseline_rate:.3g}, bayes-models {rate:.3g}, "
        f"{rate / baseline_rate:.0f}x",
        flush=True,
    )


def sample_scan_chains(compiled_model, seed):
    """Sample `compiled_model`, and divide the CPU time among the chains by gradient count."""
    options = {"tune": TUNE, "draws": DRAW_COUNT, "chains": SEED_COUNT, "cores": SEED_COUNT}
    start_time = time.process_time()
    trace = nutpie.sample(compiled_model, progress_bar=False, seed=seed, **options)
    cpu_seconds = time.process_time() - start_time
    groups = ("warmup_sample_stats", "sample_stats")
    gradient_counts = sum(trace[group]["n_steps"].sum("draw").to_numpy() for group in groups)
    chain_seconds = cpu_seconds * gradient_counts / gradient_counts.sum()
    return split_chains(stack_group_draws(trace["posterior"]), chain_seconds)


def benchmark_gradients(arguments):
    import stan_peer

    data_directory = arguments.data / "nussenbaum2020"
    data = bm.datasets.nussenbaum2020(data_directory)
    model = bm.models.TwoStepHybrid()
    hierarchy = build_hierarchy(model, data, "age_group")
    scan_model = scan_models.build_scan_model(hierarchy, scan_models.build_two_step_log_likelihood)
    functions = {"scan, Numba": compile_numba_gradient(scan_model)}
    functions |= compile_jax_gradients(scan_model)
    stan_model = stan_peer.compile_model(arguments.build_directory)
    stan_timer = partial(stan_peer.measure_gradient_milliseconds, stan_model, data_directory, data)
    compare_gradients(model, data, functions, {"Stan": stan_timer})

    formula = "age_group + bs(age, df=3)"
    spline_hierarchy = build_hierarchy(model, data, "age_group", effects=formula)
    times = run_interleaved(
        {
            "spline": make_gradient_timer(spline_hierarchy),
            "groups": make_gradient_timer(hierarchy),
        }
    )
    print(f"With a spline of age: {(times['spline'] / times['groups']).median():.2f}x")


def benchmark_scan(arguments):
    data = bm.datasets.nussenbaum2020(arguments.data / "nussenbaum2020")
    model = bm.models.TwoStepHybrid()
    hierarchy = build_hierarchy(model, data, "age_group")
    scan_model = scan_models.build_scan_model(hierarchy, scan_models.build_two_step_log_likelihood)
    runs = sample_scan_chains(nutpie.compile_pymc_model(scan_model), arguments.seed)
    compare_ess_rates("scan", runs, model, data, "age_group", arguments.seed)


def benchmark_stan(arguments):
    import stan_peer

    data_directory = arguments.data / "nussenbaum2020"
    full_data = bm.datasets.nussenbaum2020(data_directory)
    data = stan_peer.select_first_subjects(full_data, arguments.stan_group_size)
    stan_model = stan_peer.compile_model(arguments.build_directory)
    draws, cpu_seconds = stan_peer.sample_chains(
        stan_model, data_directory, data, SEED_COUNT, arguments.seed, TUNE, DRAW_COUNT
    )
    runs = split_chains(stack_group_draws(draws), cpu_seconds)
    compare_ess_rates("Stan", runs, bm.models.TwoStepHybrid(), data, "age_group", arguments.seed)


def benchmark_hssm(arguments):
    if not arguments.hssm:
        print("Skipped: pass --hssm.")
        return
    data_directory = arguments.data / "cavanagh2011"
    model = bm.models.DDM(contaminant=0.05)
    # HSSM's outlier density is 1 / 20 for each response, and DDM's is 0.5 / contaminant_range.
    data = bm.datasets.cavanagh2011(data_directory, contaminant_range=10)
    with tempfile.TemporaryDirectory() as output_directory:
        script_path = Path(__file__).with_name("hssm_peer.py")
        data_path = data_directory / "cavanagh_theta_nn.csv"
        output_path = Path(output_directory) / "hssm.npz"
        command = [arguments.hssm, script_path, data_path, arguments.seed, SEED_COUNT, output_path]
        subprocess.run(list(map(str, command)), check=True)
        hssm_results = dict(np.load(output_path))
    milliseconds = make_gradient_timer(build_hierarchy(model, data))()
    speedup = hssm_results["milliseconds"] / milliseconds
    print(f"One diffusion gradient: bayes-models {milliseconds:.3f} ms, {speedup:.1f}x")
    posterior = bm.fit(model, data, seed=arguments.seed).posterior
    means = posterior.get_stacked_draws("group_mean").mean(axis=(0, 1))
    hssm_means = hssm_results["draws"].mean(axis=(0, 1))[:4] + np.array([0, np.log(2), 0, 0])
    print(f"Means of v, a, z and t: bayes-models {means.round(3)}, HSSM {hssm_means.round(3)}")
    runs = split_chains(hssm_results["draws"], hssm_results["seconds"])
    compare_ess_rates("HSSM", runs, model, data, None, arguments.seed)


def benchmark_hybrid(arguments):
    model = bm.models.Hybrid()
    design = bm.examples.worthy_design()
    data = bm.simulate(model, design, bm.examples.HYBRID_POPULATION, seed=arguments.seed)
    hierarchy = build_hierarchy(model, data, "age_group")
    scan_model = scan_models.build_scan_model(hierarchy, scan_models.build_hybrid_log_likelihood)
    compare_gradients(model, data, {"scan": compile_numba_gradient(scan_model)}, {})
    point_fit_seconds = sum(
        measure_seconds(partial(bm.fit_each, candidate, data))
        for candidate, _ in bm.examples.STRATEGIES
    )
    options = {"draws": 10, "target_accept": 0.8, "seed": arguments.seed}
    warmup_seconds = measure_seconds(partial(bm.fit, model, data, "age_group", **options))
    print(
        f"Per-subject fits of all three models: {point_fit_seconds:.1f} s. Hybrid's warm-up: "
        f"{warmup_seconds:.1f} s."
    )
