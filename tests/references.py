"""Reference log-likelihoods, written directly from each model's equations.

Each takes one subject's parameters `p` and table `trials`, with the `model` and all the `data`.
"""

import numpy as np
import pandas as pd
from scipy.integrate import quad
from scipy.special import expit, log_expit, log_softmax
from scipy.stats import halfcauchy

# A trial without a response is skipped if its RT is at least this far before the deadline.
EARLY_RT_MARGIN = 0.07


def encode_label(label):
    return None if pd.isna(label) else int(label) - 1


def iter_two_step_trials(trials):
    for row in trials.itertuples():
        is_complete = not pd.isna([row.state, row.choice2, row.reward]).any()
        yield (
            encode_label(row.choice1),
            encode_label(row.state),
            encode_label(row.choice2) if is_complete else None,
            row.reward,
        )


def compute_daw_log_likelihood(p, trials, compute_first_stage_logits):
    transitions = np.array([[0.7, 0.3], [0.3, 0.7]])
    q1 = np.zeros(2)
    q2 = np.zeros((2, 2))
    previous_choice = np.zeros(2)
    total = 0.0
    for c1, s, c2, r in iter_two_step_trials(trials):
        if c1 is None:
            continue
        logits = (
            compute_first_stage_logits(transitions @ q2.max(axis=1), q1)
            + p["stickiness"] * previous_choice
        )
        total += log_softmax(logits)[c1]
        previous_choice = np.eye(2)[c1]
        if c2 is None:
            continue
        total += log_softmax(p["beta2"] * q2[s])[c2]
        d1 = q2[s, c2] - q1[c1]
        d2 = r - q2[s, c2]
        q1[c1] += p.get("alpha1", p.get("alpha")) * (d1 + p["lam"] * d2)
        q2[s, c2] += p.get("alpha2", p.get("alpha")) * d2
    return total


def compute_two_step_hybrid(p, trials, model, data):
    return compute_daw_log_likelihood(
        p, trials, lambda m, q: p["beta1"] * (p["omega"] * m + (1 - p["omega"]) * q)
    )


def compute_two_step_weights(p, trials, model, data):
    return compute_daw_log_likelihood(p, trials, lambda m, q: p["beta_mb"] * m + p["beta_mf"] * q)


def compute_two_step_decay(p, trials, model, data):
    f0 = np.zeros(2)
    f1 = np.zeros(2)
    q2 = np.zeros((2, 2))
    total = 0.0

    def update_values(values, chosen, increment):
        new_values = p["gamma"] * values
        new_values[chosen] = (1 - p["alpha"]) * values[chosen] + increment
        return new_values

    for c1, s, c2, r in iter_two_step_trials(trials):
        if c1 is None:
            continue
        logits = p["beta_mb"] * q2.max(axis=1) + p["beta_mf0"] * f0 + p["beta_mf1"] * f1
        total += log_softmax(logits)[c1]
        if c2 is not None:
            total += log_softmax(p["beta2"] * q2[s])[c2]
            f0 = update_values(f0, c1, q2[s, c2])
            f1 = update_values(f1, c1, r)
            q2 = update_values(q2, (s, c2), r)
    return total


def count_options(trials):
    return int(trials["options"].iloc[0]) if "options" in trials else 3


def compute_hybrid(p, trials, model, data):
    option_count = count_options(trials)
    initial_value = model.initial_value or (115 if model.gain == 1 else 0)
    slope = 5 if model.slope == "schedule" else model.slope
    q = np.full((11, option_count), float(initial_value))
    neighbours = np.abs(np.subtract.outer(range(11), range(11))) <= 1
    t = np.repeat(
        (neighbours / neighbours.sum(axis=1, keepdims=True))[:, None], option_count, axis=1
    )
    previous_choice = np.zeros(option_count)
    total = 0.0
    for row, next_state in zip(trials.itertuples(), trials["state"].bfill().shift(-1), strict=True):
        if (a := encode_label(row.choice)) is None:
            continue
        s = int(row.state)
        m = t[s] @ q.max(axis=1)
        pi = p["stickiness"] / p["beta"]
        total += log_softmax(
            p["beta"] * (p["omega"] * m + (1 - p["omega"]) * q[s] + pi * previous_choice)
        )[a]
        previous_choice = np.eye(option_count)[a]
        if not np.isnan(next_state):
            t[s, a] = (1 - p["eta"]) * t[s, a] + p["eta"] * np.eye(11)[int(next_state)]
        if not np.isnan(row.reward):
            is_current_state = np.arange(11) == s
            q[is_current_state, a] += p["alpha"] * (row.reward - q[is_current_state, a])
            targets = model.gain * row.reward + slope * (np.arange(11) - s)
            q[~is_current_state, a] += p["theta"] * (targets - q[:, a])[~is_current_state]
    return total


def compute_increasing_regression(p, trials, model, data):
    block_length = np.ceil(data.trials.groupby("subject").size().median() / 5)
    x = np.minimum(np.arange(len(trials)) // block_length, 4) - 2
    logits = (
        p["level"]
        + p["linear"] * x / 4
        + p["quadratic"] * (x**2 - 2) / 4
        + p["cubic"] * (5 * x**3 - 17 * x) / 24
        + p["quartic"] * (35 * x**4 - 155 * x**2 + 72) / 120
    )
    log_probabilities = -np.logaddexp(0, np.where(trials["increasing"] == 1, -logits, logits))
    return (log_probabilities - np.log(count_options(trials) / 2))[trials["choice"].notna()].sum()


def compute_wsls(p, trials, model, data):
    option_count = count_options(trials)
    answered_trials = trials.dropna(subset="choice")
    previous_reward = answered_trials["reward"].shift(1)
    second_previous_reward = answered_trials["reward"].shift(2)
    if data.task.name == "dynamic":
        is_win = previous_reward >= second_previous_reward
        is_outcome_defined = previous_reward.notna() & second_previous_reward.notna()
    else:
        is_win = previous_reward > 0
        is_outcome_defined = previous_reward.notna()
    stay_probability = np.where(is_win, p["p_stay_win"], 1 - p["p_shift_loss"])
    probability = np.where(
        answered_trials["choice"] == answered_trials["choice"].shift(),
        stay_probability,
        (1 - stay_probability) / (option_count - 1),
    )
    return np.log(np.where(is_outcome_defined, probability, 1 / option_count)).sum()


def compute_baseline(p, trials, model, data):
    logits = [0, *(p[f"bias_{option}"] for option in range(2, count_options(trials) + 1))]
    return sum(log_softmax(logits)[encode_label(choice)] for choice in trials["choice"].dropna())


def compute_delta_rule(p, trials, model, data):
    initial_value = model.initial_value
    if initial_value is None:
        initial_value = data.trials.groupby("choice")["reward"].mean().mean()
    q = np.full(3, float(initial_value))
    previous_choice = np.zeros(3)
    total = 0.0
    for row in trials.dropna(subset="choice").itertuples():
        a = encode_label(row.choice)
        total += log_softmax(p["beta"] * q + p["stickiness"] * previous_choice)[a]
        previous_choice = np.eye(3)[a]
        if not np.isnan(row.reward):
            q[a] += p["alpha"] * (row.reward - q[a])
    return total


def compute_discounting_log_likelihood(p, trials, compute_discount):
    answered_trials = trials.dropna(subset="chose_later")
    sooner, later = (
        answered_trials[f"amount_{name}"] * compute_discount(answered_trials[f"delay_{name}"])
        for name in ("sooner", "later")
    )
    return log_expit((2 * answered_trials["chose_later"] - 1) * p["beta"] * (later - sooner)).sum()


def compute_hyperbolic(p, trials, model, data):
    return compute_discounting_log_likelihood(p, trials, lambda days: 1 / (1 + p["k"] * days))


def compute_exponential(p, trials, model, data):
    return compute_discounting_log_likelihood(p, trials, lambda days: np.exp(-p["k"] * days))


def compute_wiener_density(t, upper, v, a, w, sv):
    """Return the first-passage density, from long series with an independent switch point."""
    if t <= 0:
        return 0.0 * w
    v, w = (-v, 1 - w) if upper else (v, w)
    u = t / a**2
    images = np.add.outer(w, 2 * np.arange(-30, 31))
    k = np.arange(1, 60)
    if u < 2:
        g = np.sum(images * np.exp(-(images**2) / (2 * u)), axis=-1) / np.sqrt(2 * np.pi * u**3)
    else:
        g = (
            np.pi
            * np.sin(np.pi * np.multiply.outer(w, k))
            @ (k * np.exp(-(k**2) * np.pi**2 * u / 2))
        )
    drift = np.exp((sv**2 * a**2 * w**2 - 2 * v * a * w - v**2 * t) / (2 * (1 + sv**2 * t)))
    return g * drift / np.sqrt(1 + sv**2 * t) / a**2


def compute_diffusion_log_likelihood(p, trials, data, drifts, starts):
    nodes, weights = np.polynomial.legendre.leggauss(7)
    deadline = data.task.deadline
    contaminant = p["contaminant"]
    st = p.get("st", 0)

    def compute_density(decision_time, upper, v, z):
        w = z + nodes * p.get("sz", 0) * min(z, 1 - z)
        return (
            compute_wiener_density(decision_time, upper, v, p["a"], w, p.get("sv", 0)) @ weights / 2
        )

    def integrate_density(low, high, *arguments):
        return quad(
            compute_density, max(low, 0), max(high, 0), arguments, epsabs=0, epsrel=1e-11, limit=200
        )[0]

    total = 0.0
    columns = np.broadcast_arrays(trials[data.task.response], trials["rt"], drifts, starts)
    for upper, rt, v, z in zip(*columns, strict=True):
        decision_time = rt - p["t"]
        if deadline and (np.isnan(rt) or (np.isnan(upper) and rt >= deadline - EARLY_RT_MARGIN)):
            survival = sum(
                integrate_density(deadline - p["t"], np.inf, boundary, v, z) for boundary in (0, 1)
            )
            total += np.log((1 - contaminant) * max(survival, 1e-15))
        elif not np.isnan(upper + rt):
            f = (
                integrate_density(decision_time - st, decision_time, upper, v, z) / st
                if st
                else compute_density(decision_time, upper, v, z)
            )
            contaminant_density = 1 / deadline if deadline else halfcauchy.pdf(rt, scale=2)
            total += np.log((1 - contaminant) * f + contaminant * contaminant_density / 2)
    return total


def compute_ddm(p, trials, model, data):
    return compute_diffusion_log_likelihood(p, trials, data, p["v"], p["z"])


def compute_offer_differences(trials):
    return (trials[f"{name}_later"] - trials[f"{name}_sooner"] for name in ("amount", "delay"))


def compute_value_difference_ddm(p, trials, model, data):
    amount_difference, _ = compute_offer_differences(trials)
    return compute_diffusion_log_likelihood(
        p, trials, data, p["v0"] + p["v1"] * amount_difference, p["z"]
    )


def compute_bias_drift_ddm(p, trials, model, data):
    amount_difference, days = compute_offer_differences(trials)
    return compute_diffusion_log_likelihood(
        p,
        trials,
        data,
        p["v0"] + p["v1"] * np.log(days),
        expit(p["z0"] + p["z1"] * amount_difference),
    )


def compute_scaled_difference_ddm(p, trials, model, data):
    amount_difference, days = compute_offer_differences(trials)
    return compute_diffusion_log_likelihood(
        p, trials, data, p["v0"] + p["v1"] * amount_difference / np.log(days + model.log1p), p["z"]
    )


def compute_stay_regression(p, trials, model, data):
    total = 0.0
    previous_trial = None
    for row in trials.itertuples():
        if pd.isna(row.choice1):
            continue
        if previous_trial is None:
            total += np.log(0.5)
        else:
            r = 2 * previous_trial.reward - 1
            t = 1 if previous_trial.state == previous_trial.choice1 else -1
            logit = (
                p["stay"] + p["reward"] * r + p["transition"] * t + p["reward_x_transition"] * r * t
            )
            total += log_expit(logit if row.choice1 == previous_trial.choice1 else -logit)
        if not pd.isna([row.state, row.choice2, row.reward]).any():
            total += np.log(0.5)
            previous_trial = row
    return total


LOG_LIKELIHOODS = {
    "Baseline": compute_baseline,
    "BiasDriftDDM": compute_bias_drift_ddm,
    "DDM": compute_ddm,
    "DeltaRule": compute_delta_rule,
    "Exponential": compute_exponential,
    "Hybrid": compute_hybrid,
    "IncreasingRegression": compute_increasing_regression,
    "Hyperbolic": compute_hyperbolic,
    "ScaledDifferenceDDM": compute_scaled_difference_ddm,
    "StayRegression": compute_stay_regression,
    "TwoStepDecay": compute_two_step_decay,
    "TwoStepHybrid": compute_two_step_hybrid,
    "TwoStepWeights": compute_two_step_weights,
    "ValueDifferenceDDM": compute_value_difference_ddm,
    "WSLS": compute_wsls,
}
