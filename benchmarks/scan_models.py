"""Baseline PyMC implementations of two built-in models, as scans vectorised over subjects.

They use the same priors as the built-in models, in the non-centred form. Their steps are
branch-free arithmetic on one vector per state variable, which was the fastest form measured.
"""

from functools import reduce

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayes_models.hierarchy.spec import SPREAD_VARIATION

INVERSE_LINKS = {"logit": pt.sigmoid, "log": pt.exp, "identity": lambda value: value}


def get_trial_array(data, name):
    """Return the column `name` with shape (trial, subject). All trial counts must be equal."""
    return np.ascontiguousarray(data.rows[name].reshape(data.rows.subject_count, -1).T)


def build_two_step_log_likelihood(p, data):
    """Return the graph of TwoStepHybrid's log-likelihood, given the subjects' parameters `p`."""
    choice1, state, choice2, reward = (
        np.nan_to_num(get_trial_array(data, name))
        for name in ("choice1", "state", "choice2", "reward")
    )
    has_choice1 = (~np.isnan(get_trial_array(data, "choice1"))).astype(float)
    is_complete = (~np.isnan(get_trial_array(data, "reward"))).astype(float)
    sign1 = (2 * choice1 - 1) * has_choice1
    sign2 = (2 * choice2 - 1) * is_complete
    previous_sign = np.zeros_like(sign1)
    for trial in range(1, len(previous_sign)):
        previous_sign[trial] = np.where(
            has_choice1[trial - 1], sign1[trial - 1], previous_sign[trial - 1]
        )
    stage1_indicators = [is_complete * (choice1 == option) for option in (0, 1)]
    stage2_indicators = [
        is_complete * (state == state_index) * (choice2 == option)
        for state_index in (0, 1)
        for option in (0, 1)
    ]

    def update_values(trial_reward, *arguments):
        """Take six choice indicators, six action values (stage 1 first), alpha and lam."""
        indicators = arguments[:6]
        values = arguments[6:12]
        alpha, lam = arguments[12:]
        terms = [indicator * value for indicator, value in zip(indicators, values, strict=True)]
        stage2_value = terms[2] + terms[3] + terms[4] + terms[5]
        stage1_error = stage2_value - terms[0] - terms[1]
        stage2_error = trial_reward - stage2_value
        stage1_update = alpha * (stage1_error + lam * stage2_error)
        stage2_update = alpha * stage2_error
        return [
            value + indicator * (stage1_update if index < 2 else stage2_update)
            for index, (indicator, value) in enumerate(zip(indicators, values, strict=True))
        ]

    zeros = pt.zeros(data.rows.subject_count)
    sequences = (reward, *stage1_indicators, *stage2_indicators)
    updated_values = pytensor.scan(
        update_values,
        sequences=list(map(pt.as_tensor, sequences)),
        outputs_info=[zeros] * 6,
        non_sequences=[p["alpha"], p["lam"]],
        return_updates=False,
    )
    # q0 and q1 are the stage 1 values. The stage 2 values are indexed by state, then by option.
    q0, q1, q00, q01, q10, q11 = (
        pt.concatenate([zeros[None], values[:-1]]) for values in updated_values
    )
    model_based = 0.4 * (pt.maximum(q10, q11) - pt.maximum(q00, q01))
    hybrid_value = p["omega"] * model_based + (1 - p["omega"]) * (q1 - q0)
    logit1 = p["beta1"] * hybrid_value + p["stickiness"] * previous_sign
    logit2 = p["beta2"] * (state * (q11 - q10) + (1 - state) * (q01 - q00))
    stage1_loss = has_choice1 * pt.softplus(-sign1 * logit1)
    stage2_loss = is_complete * pt.softplus(-sign2 * logit2)
    return -pt.sum(stage1_loss + stage2_loss)


def build_hybrid_log_likelihood(p, data):
    """Return the graph of Hybrid's log-likelihood, for `data` without missed trials.

    Terms that do not depend on the parameters `p` are precomputed.
    """
    states, next_states, choices = (
        get_trial_array(data, name).astype(int) for name in ("state", "next_state", "choice")
    )
    reward = get_trial_array(data, "reward")
    option_counts = get_trial_array(data, "n_options")[0]
    trial_count, subject_count = states.shape
    max_options = int(option_counts.max())
    option_mask = np.where(np.arange(max_options) < option_counts[:, None], 0, -1e9)
    choice_one_hot = np.eye(max_options)[choices]
    previous_one_hot = np.concatenate(
        [np.zeros((1, subject_count, max_options)), choice_one_hot[:-1]]
    )
    all_subjects = np.arange(subject_count)
    neighbor_states = np.clip(states[..., None] + np.arange(-1, 2), 0, 10)
    transition_one_hot = np.eye(3)[next_states - states + 1]
    state_one_hot = np.eye(11)[states]
    rates = state_one_hot * p["alpha"][:, None] + (1 - state_one_hot) * p["theta"][:, None]
    targets = reward[..., None] * (5 - 4 * state_one_hot)
    initial_transitions = np.full((subject_count, 11, max_options, 3), 1 / 3)
    initial_transitions[:, 0] = [0, 0.5, 0.5]
    initial_transitions[:, 10] = [0.5, 0.5, 0]

    def update_values(state, choice, neighbors, transition, rate, target, values, transitions, eta):
        neighbor_values = values[all_subjects[:, None], neighbors]
        probabilities = transitions[all_subjects, state]
        masked_values = [
            neighbor_values[..., option] + option_mask[:, option, None]
            for option in range(max_options)
        ]
        # The gradient of `.max()` would count each of several tied values in full.
        max_values = reduce(pt.maximum, masked_values)
        model_based = (probabilities * max_values[:, None]).sum(axis=2)
        chosen_values = values[all_subjects, :, choice]
        values = chosen_values.inc(rate * (target - chosen_values))
        transition_error = transition - probabilities[all_subjects, choice]
        transitions = transitions[all_subjects, state, choice].inc(eta * transition_error)
        return values, transitions, model_based, neighbor_values[:, 1]

    sequences = (states, choices, neighbor_states, transition_one_hot, rates, targets)
    initial_values = pt.zeros((subject_count, 11, max_options))
    *_, model_based, model_free = pytensor.scan(
        update_values,
        sequences=list(map(pt.as_tensor, sequences)),
        outputs_info=[initial_values, pt.as_tensor(initial_transitions), None, None],
        non_sequences=[p["eta"][:, None]],
        n_steps=trial_count,
        return_updates=False,
    )
    omega, beta, stickiness = (p[name][:, None] for name in ("omega", "beta", "stickiness"))
    hybrid_value = omega * model_based + (1 - omega) * model_free
    logits = beta * hybrid_value + stickiness * previous_one_hot + option_mask
    return pt.sum(choice_one_hot * pt.special.log_softmax(logits, axis=-1))


def build_scan_model(hierarchy, build_log_likelihood):
    """Return a PyMC model with the variables of `bm.build`, so that both take the same position."""
    group_indices = hierarchy.groups.group_indices
    shape = (group_indices.max() + 1, len(hierarchy.parameters))
    with pm.Model(check_bounds=False) as model:
        group_mean = pm.Normal(
            "group_mean",
            hierarchy.get_prior_values("mean"),
            hierarchy.get_prior_values("sd"),
            shape=shape,
        )
        pooled_sd = pm.HalfNormal("pooled_spread", hierarchy.get_prior_values("spread"))
        sd_offset = pm.Normal("spread_offset", shape=shape)
        sd_ratio = pt.exp(SPREAD_VARIATION * (sd_offset - sd_offset.mean(axis=0)))
        group_sd = pm.Deterministic("group_spread", pooled_sd * sd_ratio)
        offsets = pm.Normal("person_score", shape=(len(group_indices), shape[1]))
        unconstrained = group_mean[group_indices] + group_sd[group_indices] * offsets
        constrained = {
            parameter.name: INVERSE_LINKS[parameter.link](unconstrained[:, column])
            for column, parameter in enumerate(hierarchy.parameters)
        }
        pm.Potential("likelihood", build_log_likelihood(constrained, hierarchy.data.first_part))
    return model
