"""With the settings in docs/coming-from.md, the likelihoods equal those of other packages.

Each reference is the other package's formula, in that package's own parameters.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import references
from scipy import integrate, special

import bayes_models as bm

MANUAL_PAGE = (Path(__file__).parents[1] / "docs" / "coming-from.md").read_text("utf-8")
P_OUTLIER = 0.05
TRIAL_COUNT = 60


def get_documented_range(package):
    return float(re.search(rf"^\| {package} \|.*`contaminant_range=(\d+)`", MANUAL_PAGE, re.M)[1])


def build_documented_model(hbayesdm_name):
    expression = re.search(rf"^\| `{hbayesdm_name}` \| `(.+?)` \|", MANUAL_PAGE, re.M)[1]
    return eval(f"bm.models.{expression}")


def compute_hddm_density(rt, response, v, a, z, t):
    """Follow `wiener_like` of HDDM 1.0.1, whose outlier density is 0.1 at every RT."""
    return (1 - P_OUTLIER) * references.compute_wiener_density(
        rt - t, response, v, a, z, 0
    ) + P_OUTLIER * 0.1


def compute_hssm_density(rt, response, v, a, z, t):
    """Follow `make_distribution` of HSSM 0.5, which gives Uniform(0, 20) to each response."""
    diffusion_density = references.compute_wiener_density(rt - t, response, v, 2 * a, z, 0)
    return (1 - P_OUTLIER) * diffusion_density + P_OUTLIER * (rt <= 20) / 20


def make_rt_trials(rts):
    return pd.DataFrame({"subject": 1, "rt": rts, "response": np.arange(len(rts)) % 2})


def sum_log_density(density, trials, **parameters):
    pairs = zip(trials["rt"], trials["response"], strict=True)
    return sum(np.log(density(rt, response, **parameters)) for rt, response in pairs)


parametrize_diffusion_packages = pytest.mark.parametrize(
    ("package", "density", "boundary_factor"),
    [("HDDM", compute_hddm_density, 1), ("HSSM", compute_hssm_density, 2)],
)


@parametrize_diffusion_packages
@pytest.mark.parametrize("seed", range(3))
def test_ddm_rts_within_documented_range_matches_peer(package, density, boundary_factor, seed):
    rng = np.random.default_rng(seed)
    contaminant_range = get_documented_range(package)
    # The shortest RTs are below t, where only the outlier density contributes.
    trials = make_rt_trials(np.geomspace(0.15, contaminant_range, TRIAL_COUNT))
    peer = {
        "v": rng.normal(),
        "a": rng.uniform(0.8, 2),
        "z": rng.uniform(0.3, 0.7),
        "t": rng.uniform(0.2, 0.5),
    }
    data = bm.read(trials, "choice_rt", contaminant_range=contaminant_range)
    converted = peer | {"a": boundary_factor * peer["a"]}
    actual = bm.log_likelihood(bm.models.DDM(contaminant=P_OUTLIER), data, converted).item()
    assert actual == pytest.approx(sum_log_density(density, trials, **peer), abs=1e-7)


@parametrize_diffusion_packages
def test_ddm_rt_beyond_documented_range_has_no_outlier_density(package, density, boundary_factor):
    contaminant_range = get_documented_range(package)
    slow_rt = contaminant_range + 1
    trials = make_rt_trials([0.6, 0.9, 1.3, 0.7, slow_rt])
    peer = {"v": 0.4, "a": 1.0, "z": 0.5, "t": 0.3}
    converted = peer | {"a": boundary_factor * peer["a"]}
    data = bm.read(trials, "choice_rt", contaminant_range=contaminant_range)
    actual = bm.log_likelihood(bm.models.DDM(contaminant=P_OUTLIER), data, converted).item()
    slow_density = references.compute_wiener_density(slow_rt - 0.3, 0, 0.4, converted["a"], 0.5, 0)
    expected = sum_log_density(density, trials[:-1], **peer)
    expected += np.log((1 - P_OUTLIER) * slow_density)
    assert actual == pytest.approx(expected, abs=1e-7)


@pytest.mark.slow
def test_ddm_with_variabilities_matches_hddm():
    """HDDM's `full_pdf`, which HSSM's `full_ddm` calls, centres sz on z and st on t."""

    def compute_full_density(rt, response, v, a, z, t, sv, sz, st):
        integral, _ = integrate.dblquad(
            lambda start, delay: references.compute_wiener_density(
                rt - delay, response, v, a, start, sv
            ),
            t - st / 2,
            t + st / 2,
            z - sz / 2,
            z + sz / 2,
        )
        return integral / (sz * st)

    trials = make_rt_trials([0.6, 0.7, 1.1, 1.8])
    peer = {"v": 0.8, "a": 1.6, "z": 0.4, "t": 0.35, "sv": 0.7, "sz": 0.2, "st": 0.15}
    # HDDM's sz is sz_width, which equals sz * 2 * min(z, 1 - z).
    converted = peer | {"t": peer["t"] - peer["st"] / 2, "sz": peer["sz"] / (2 * peer["z"])}
    model = bm.models.DDM(sv=True, sz=True, st=True, contaminant=0)
    actual = bm.log_likelihood(model, bm.read(trials, "choice_rt"), converted).item()
    expected = sum_log_density(compute_full_density, trials, **peer)
    assert actual == pytest.approx(expected, abs=1e-5)


def test_ddm_without_contaminant_matches_hbayesdm():
    rts = np.linspace(0.4, 3, TRIAL_COUNT)
    choices = np.random.default_rng(0).integers(1, 3, TRIAL_COUNT)
    data = bm.read(pd.DataFrame({"subjID": 1, "choice": choices, "RT": rts}), "choice_rt")
    parameters = {"v": 0.6, "a": 1.7, "z": 0.4, "t": 0.3}
    actual = bm.log_likelihood(build_documented_model("choiceRT_ddm"), data, parameters).item()
    densities = [
        references.compute_wiener_density(rt - 0.3, choice == 2, 0.6, 1.7, 0.4, 0)
        for rt, choice in zip(rts, choices, strict=True)
    ]
    assert actual == pytest.approx(np.log(densities).sum(), abs=1e-7)


@pytest.mark.slow
def test_two_step_hybrid_with_converted_lambda_matches_hbayesdm():
    rng = np.random.default_rng(0)
    first_choices = rng.integers(2, size=TRIAL_COUNT)
    states = np.where(rng.random(TRIAL_COUNT) < 0.7, first_choices, 1 - first_choices)
    second_choices = rng.integers(2, size=TRIAL_COUNT)
    rewards = rng.integers(2, size=TRIAL_COUNT)
    peer = {"a1": 0.3, "a2": 0.6, "w": 0.4, "pi": 0.7, "lambda": 0.8, "beta1": 3, "beta2": 2}

    transitions = np.array([[0.7, 0.3], [0.3, 0.7]])
    first_values = np.zeros(2)
    second_values = np.zeros((2, 2))
    previous_choice = np.zeros(2)
    expected = 0.0
    for first, state, second, reward in zip(
        first_choices, states, second_choices, rewards, strict=True
    ):
        model_based = transitions @ second_values.max(axis=1)
        hybrid = peer["w"] * model_based + (1 - peer["w"]) * first_values
        expected += special.log_softmax(peer["beta1"] * hybrid + peer["pi"] * previous_choice)[
            first
        ]
        expected += special.log_softmax(peer["beta2"] * second_values[state])[second]
        first_values[first] += peer["a1"] * (second_values[state, second] - first_values[first])
        second_values[state, second] += peer["a2"] * (reward - second_values[state, second])
        # hBayesDM takes this prediction error after the second-stage update.
        first_values[first] += peer["lambda"] * peer["a1"] * (reward - second_values[state, second])
        previous_choice = np.eye(2)[first]

    trials = pd.DataFrame(
        {
            "subjID": 1,
            "level1_choice": first_choices + 1,
            "level2_choice": 2 * states + second_choices + 1,
            "reward": rewards,
        }
    )
    converted = {
        "alpha1": peer["a1"],
        "alpha2": peer["a2"],
        "omega": peer["w"],
        "stickiness": peer["pi"],
        "lam": peer["lambda"] * (1 - peer["a2"]),
        "beta1": peer["beta1"],
        "beta2": peer["beta2"],
    }
    model = build_documented_model("ts_par7")
    actual = bm.log_likelihood(model, bm.read(trials, "two_step"), converted).item()
    assert actual == pytest.approx(expected, abs=1e-8)


@pytest.mark.slow
def test_delta_rule_with_documented_settings_matches_hbayesdm():
    rng = np.random.default_rng(0)
    choices = rng.integers(2, size=TRIAL_COUNT)
    # The mean outcome is far from 0, so that a different initial value changes the likelihood.
    outcomes = rng.uniform(1, 3, TRIAL_COUNT)
    values = np.zeros(2)
    expected = 0.0
    for choice, outcome in zip(choices, outcomes, strict=True):
        expected += special.log_softmax(1.5 * values)[choice]
        values[choice] += 0.3 * (outcome - values[choice])

    trials = pd.DataFrame({"subjID": 1, "choice": choices + 1, "outcome": outcomes})
    model = build_documented_model("bandit2arm_delta")
    actual = bm.log_likelihood(model, bm.read(trials, "bandit"), {"alpha": 0.3, "beta": 1.5}).item()
    assert actual == pytest.approx(expected, abs=1e-8)


@pytest.mark.slow
def test_hyperbolic_with_delays_in_days_matches_hbayesdm():
    rng = np.random.default_rng(0)
    trials = pd.DataFrame(
        {
            "subjID": 1,
            "amount_sooner": rng.uniform(5, 20, TRIAL_COUNT),
            "delay_sooner": rng.integers(0, 7, TRIAL_COUNT),
            "amount_later": rng.uniform(21, 40, TRIAL_COUNT),
            "delay_later": rng.integers(14, 180, TRIAL_COUNT),
        }
    )
    later_value = trials["amount_later"] / (1 + 0.02 * trials["delay_later"])
    sooner_value = trials["amount_sooner"] / (1 + 0.02 * trials["delay_sooner"])
    p_later = special.expit(0.4 * (later_value - sooner_value))
    trials["choice"] = rng.binomial(1, p_later)
    expected = np.log(np.where(trials["choice"], p_later, 1 - p_later)).sum()

    model = build_documented_model("dd_hyperbolic")
    data = bm.read(trials, "intertemporal")
    actual = bm.log_likelihood(model, data, {"k": 0.02, "beta": 0.4}).item()
    assert actual == pytest.approx(expected, abs=1e-8)
