import numpy as np
import pandas as pd
import pytest

import bayes_models as bm

PARAMS = dict(eta=0.4, alpha=0.3, theta=0.1, omega=0.7, beta=0.03, stickiness=0.5)


def simulate_hybrid(design, seed=1):
    return bm.simulate(bm.models.Hybrid(), design, PARAMS, seed=seed)


@pytest.fixture(scope="module")
def trials():
    return simulate_hybrid(bm.examples.worthy_design(4, 80)).trials.astype({"choice": int})


def compute_log_likelihood(trials, params=PARAMS, model=None, **settings):
    data = bm.read(trials, "dynamic", **settings)
    return bm.log_likelihood(model or bm.models.Hybrid(), data, params)


@pytest.mark.parametrize(
    ("schedule", "bias", "first_rewards", "final_reward"),
    [
        ("increasing-optimal", -50, [55, 60, 60], 80),
        ("increasing-optimal", 50, [65, 65, 60], 40),
        ("decreasing-optimal", -50, [30, 35, 35], 55),
        ("decreasing-optimal", 50, [90, 90, 85], 65),
    ],
)
def test_simulate_constant_choice_follows_schedule(schedule, bias, first_rewards, final_reward):
    design = bm.Design(bm.tasks.Dynamic(schedule=schedule), 1, trials=30)
    rewards = bm.simulate(bm.models.Baseline(), design, {"bias_2": bias}).trials["reward"]
    assert list(rewards[:3]) == first_rewards
    assert set(rewards[10:]) == {final_reward}


@pytest.mark.parametrize("dropped", [["state"], ["schedule"], ["state", "schedule"]])
def test_read_without_state_or_schedule_infers_them(trials, dropped):
    actual = bm.read(trials.drop(columns=dropped), "dynamic")
    expected = bm.read(trials, "dynamic")
    for name in ["state", "lines", "lines[2]", "increasing_options"]:
        np.testing.assert_array_equal(actual.rows[name], expected.rows[name])
    np.testing.assert_allclose(
        compute_log_likelihood(trials.drop(columns=dropped)), compute_log_likelihood(trials)
    )


def test_read_increasing_labels_that_differ_by_condition_give_same_likelihood(trials):
    relabelled = trials.assign(
        choice=[
            ("LR" if option_count == 2 else "DCBA")[choice - 1]
            for option_count, choice in zip(trials["options"], trials["choice"], strict=True)
        ]
    )
    actual = compute_log_likelihood(
        relabelled.drop(columns=["increasing", "state"]), increasing=["l", "C", "D"]
    )
    np.testing.assert_allclose(actual, compute_log_likelihood(trials))


@pytest.mark.parametrize("model", [bm.models.Hybrid(), bm.models.Hybrid(gain=1)], ids=repr)
@pytest.mark.parametrize("unit", [100, 0.01])
def test_hybrid_rescaled_rewards_give_equivalent_results(trials, model, unit):
    scaled = trials.drop(columns="state").assign(reward=unit * trials["reward"])
    actual = compute_log_likelihood(scaled, PARAMS | {"beta": 0.03 / unit}, model)
    np.testing.assert_allclose(actual, compute_log_likelihood(trials, model=model))
    means = [
        bm.build(model, bm.read(table, "dynamic"))["prior_mean"].get_value()
        for table in (scaled, trials)
    ]
    np.testing.assert_allclose(means[0] - means[1], [0, 0, 0, 0, -np.log(unit), 0], atol=1e-9)
    resimulated = simulate_hybrid(bm.read(scaled, "dynamic")).trials["reward"]
    assert set((resimulated / unit).round(6)) <= set(range(5, 116, 5))


def test_dynamic_custom_settings_apply_to_simulation_and_reconstructed_state():
    task = bm.tasks.Dynamic(
        lines=((0, 20), (50, 10)), window=4, start=[1, 1, 1, 0], noise=3, options=4
    )
    trials = simulate_hybrid(bm.Design(task, 6)).trials
    for _, subject_trials in trials.groupby("subject"):
        window = pd.Series([1, 1, 1, 0, *subject_trials["increasing"]]).rolling(4).sum()
        np.testing.assert_array_equal(subject_trials["state"], window[3:-1])
    line = np.where(trials["increasing"], 20 * trials["state"], 50 + 10 * trials["state"])
    assert (trials["reward"] - line).std() == pytest.approx(3, rel=0.07)
    rebuilt = bm.read(trials.drop(columns="state"), task, noise=None)
    np.testing.assert_array_equal(rebuilt.rows["state"], trials["state"])
    assert rebuilt.rows["noise_sd"][0] == pytest.approx(3, rel=0.07)
    with pytest.raises(bm.DataError, match="would not pay this"):
        bm.read(trials.drop(columns="state"), task, window=6, start=None)


def test_simulate_missed_trial_does_not_shift_window(trials):
    design = bm.read(
        trials.assign(choice=trials["choice"].mask(trials["trial"] % 7 == 0)), "dynamic"
    )
    resimulated = simulate_hybrid(design).trials
    rebuilt = bm.read(resimulated.drop(columns="state"), "dynamic")
    np.testing.assert_array_equal(rebuilt.rows["state"], resimulated["state"])


@pytest.mark.parametrize(
    ("transform", "settings", "message"),
    [
        (lambda table: table.drop(columns="state", index=20), {}, "row 21: a gap .* state unknown"),
        (lambda table: table.drop(columns="state", index=0), {}, "row 1: a gap"),
        (lambda table: table.drop(columns="state"), {"start": [0] * 10}, "would not pay this"),
        (
            lambda table: table.drop(columns="state").assign(
                reward=table["reward"].mask(table.index == 9, 1)
            ),
            {},
            "row 9: the state rebuilt",
        ),
        (
            lambda table: table.drop(columns="state").assign(increasing=1 - table["increasing"]),
            {},
            "would not pay this",
        ),
        (
            lambda table: table.assign(state=table["state"].shift(-1).ffill()),
            {},
            "state before each choice",
        ),
        (lambda table: table.drop(columns="increasing"), {}, r"increasing=\[1, 3\]"),
        (
            lambda table: table.assign(
                increasing=table["increasing"].mask(table.index == 5, 1 - table["increasing"])
            ),
            {},
            "row 5: the same option",
        ),
        (lambda table: table.drop(columns="options"), {}, "same 2 of the 4 options"),
        (
            lambda table: table.assign(choice=table["choice"].mask(table.index == 3, 0)),
            {},
            r"missing=\{'choice': 0\}",
        ),
        (lambda table: table.assign(schedule="flat"), {}, "not flat"),
    ],
)
def test_read_invalid_data_raises_data_error(trials, transform, settings, message):
    with pytest.raises(bm.DataError, match=message):
        bm.read(transform(trials), "dynamic", **settings)


def test_read_recorded_states_allow_gaps_and_unknown_schedule(trials):
    assert np.isfinite(compute_log_likelihood(trials.drop(index=[0, 20, 21, 22]))).all()
    other = bm.read(trials.assign(reward=trials["reward"] ** 2), "dynamic")
    with pytest.raises(bm.DataError, match="not simulated"):
        simulate_hybrid(other)


def test_signatures_match_pandas_reference(trials):
    data = bm.read(trials, "dynamic")
    table = bm.signatures(data, ["age_group", "options"])
    group_trials = trials[(trials["age_group"] == "older") & (trials["options"] == 4)]
    proportions = group_trials[group_trials["trial"] > 50].groupby("subject")["increasing"].mean()
    actual = table.loc["older, 4", "share of increasing choices", "trials 51-80"]
    assert list(actual) == pytest.approx([proportions.mean(), proportions.sem(), 2])
    by_subject = group_trials.groupby("subject")
    is_gain = by_subject["reward"].shift(1) >= by_subject["reward"].shift(2)
    stayed = (
        (group_trials["choice"] == by_subject["choice"].shift())[is_gain]
        .groupby(group_trials["subject"])
        .mean()
    )
    assert table.loc[("older, 4", "stay probability", "after a gain"), "mean"] == pytest.approx(
        stayed.mean()
    )
    assert len(table.plot().axes) == 3


def test_plot_schedules_draws_each_reward_line():
    lines = [
        list(line.get_ydata()[[0, -1]])
        for axes in bm.plot_schedules("dynamic").axes
        for line in axes.lines
    ]
    assert lines == [[30, 80], [40, 90], [5, 55], [65, 115]]
