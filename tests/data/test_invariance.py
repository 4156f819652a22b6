"""Tests that equivalent representations of the data give the same likelihood, for every task."""

import numpy as np
import pandas as pd
import pytest
from synthetic import TRIAL_MAKERS, assert_same_rows, make_bandit_trials

import bayes_models as bm

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")
SEEDS = range(3)
MODELS = {
    "bandit": (bm.models.DeltaRule(), dict(alpha=0.3, beta=0.02, stickiness=0.4)),
    "two_step": (
        bm.models.TwoStepHybrid(),
        dict(omega=0.5, alpha=0.4, beta1=3, beta2=2, lam=0.6, stickiness=0.2),
    ),
    "dynamic": (bm.models.WSLS(), dict(p_stay_win=0.8, p_shift_loss=0.6)),
    "intertemporal": (bm.models.Hyperbolic(), dict(k=0.02, beta=0.4)),
    "choice_rt": (bm.models.DDM(), dict(v=0.5, a=1.8, z=0.45, t=0.2, contaminant=0.05)),
}
parametrize_tasks = pytest.mark.parametrize("task", TRIAL_MAKERS)


def test_invariance_tests_cover_every_built_in_task():
    assert set(TRIAL_MAKERS) == set(bm.tasks.BUILT_IN_TASKS)


def compute_log_likelihood(data):
    model, parameters = MODELS[data.task.name]
    return bm.log_likelihood(model, data, parameters)


def shuffle_rows(trials, rng):
    return trials.iloc[rng.permutation(len(trials))], {}


def narrow_dtypes(trials, rng):
    integers = trials.select_dtypes(int)
    columns = {
        name: pd.to_numeric(column, downcast="unsigned" if column.min() >= 0 else "integer")
        for name, column in integers.items()
    }
    return trials.assign(**columns), {}


def convert_dtypes(trials, rng):
    dtypes = {name: rng.choice(["str", "category", "object"]) for name in trials}
    return trials.convert_dtypes().astype(dtypes), {}


def relabel_choices(trials, rng):
    options = {}
    trials = trials.copy()
    for name in {"choice", "choice1", "choice2", "state"}.intersection(trials):
        trials[name] = rng.permutation(["oak", "elm", "fir"])[trials[name] - 1]
    for name, setting in [("response", "upper"), ("chose_later", "later")]:
        if name in trials:
            labels = rng.permutation(["f", "j"])
            trials[name] = labels[trials[name]]
            options[setting] = str(labels[1])
    return trials, options


def change_units(trials, rng):
    options = {}
    if "rt" in trials:
        trials = trials.assign(rt=1000 * trials["rt"])
        options["rt_unit"] = "ms"
    if "delay_later" in trials:
        trials = trials.assign(
            **{name: trials[name] / 7 for name in ("delay_sooner", "delay_later")}
        )
        options["delay_unit"] = "weeks"
    if "choice2" in trials:
        trials = trials.assign(reward=10 * trials["reward"])
    return trials, options


TRANSFORMATIONS = [shuffle_rows, relabel_choices, change_units, narrow_dtypes, convert_dtypes]


@pytest.mark.parametrize("seed", SEEDS)
@parametrize_tasks
def test_log_likelihood_is_invariant_under_transformations_writing_and_subsets(
    task, seed, tmp_path
):
    rng = np.random.default_rng(seed)
    trials = TRIAL_MAKERS[task](seed)
    expected = compute_log_likelihood(bm.read(trials, task))
    options = {}
    for transform in TRANSFORMATIONS:
        trials, new_options = transform(trials, rng)
        options |= new_options
        data = bm.read(trials, task, **options)
        np.testing.assert_allclose(compute_log_likelihood(data), expected, err_msg=repr(transform))
    data.write(tmp_path / "trials.csv")
    for repeated_options in ({}, options):
        assert_same_rows(bm.read(tmp_path / "trials.csv", task, **repeated_options), data)
    excluded_ids = rng.choice(data.subjects.index, 3, replace=False)
    subset = bm.read(trials[~trials["subject"].isin(excluded_ids)], task, **options)
    selection = data.select_subjects(subset.subjects.index)
    assert_same_rows(selection, subset)
    assert selection.notes == subset.notes
    assert_same_rows(data.without(excluded_ids), subset)
    assert data.without(excluded_ids).notes[:-1] == subset.notes


@parametrize_tasks
def test_read_with_shuffled_rows_gives_trials_in_order(task):
    trials = TRIAL_MAKERS[task]()
    assert_same_rows(bm.read(trials.sample(frac=1, random_state=0), task), bm.read(trials, task))


@pytest.mark.parametrize("column", ["session", "block"])
def test_read_with_numbers_that_restart_orders_by_block_then_trial(column):
    trials = TRIAL_MAKERS["choice_rt"]()
    blocks = trials.assign(
        **{column: (trials["trial"] - 1) // 20}, trial=(trials["trial"] - 1) % 20
    )
    actual = bm.read(blocks.sample(frac=1, random_state=0), "choice_rt")
    assert_same_rows(actual, bm.read(trials, "choice_rt"))


def test_read_with_trial_numbers_under_a_similar_header_orders_by_them():
    trials = TRIAL_MAKERS["choice_rt"]()
    shuffled = trials.rename(columns={"trial": "TrialNum"}).sample(frac=1, random_state=0)
    assert_same_rows(bm.read(shuffled, "choice_rt"), bm.read(trials, "choice_rt"))


def test_edit_of_the_source_frame_leaves_data_unchanged():
    trials = make_bandit_trials()
    data = bm.read(trials, "bandit")
    trials.loc[0, ["age", "reward"]] = 1
    assert data.trials.equals(bm.read(make_bandit_trials(), "bandit").trials)


def test_read_with_unsigned_gain_and_loss_gives_negative_rewards():
    trials = make_bandit_trials().drop(columns="reward")
    trials = trials.assign(gain=np.uint8(100), loss=(250 * (trials["trial"] % 2)).astype(np.uint8))
    assert set(bm.read(trials, "bandit").rows["reward"]) == {100, -150}


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("choice_rt", dict(deadline=4, contaminant_range=3, upper=0)),
        ("bandit", dict(options=5, learning="restart")),
        ("bandit", dict(payoffs=[[0, 5], [5], [10, -5]], age_groups={"young": 0, "old": 30})),
        ("two_step", dict(common_probability=0.72, transitions={1: 1, 2: 2}, reward_step=0.1)),
        ("dynamic", dict(lines=((60, 10), (80, 10)), noise=2.0)),
    ],
)
def test_write_then_read_keeps_settings_and_group_order(task, options, tmp_path):
    trials = TRIAL_MAKERS[task]().assign(session=lambda frame: 1 + (frame["trial"] > 30))
    data = bm.read(trials, task, **options)
    data.write(tmp_path / "trials.csv")
    for source in (tmp_path / "trials.csv", pd.read_csv(tmp_path / "trials.csv")):
        actual = bm.read(source, task)
        assert_same_rows(actual, data)
        pd.testing.assert_frame_equal(
            pd.DataFrame(actual.describe()), pd.DataFrame(data.describe()), check_categorical=False
        )
        assert list(actual.describe().index) == list(data.describe().index)


def test_read_with_files_written_in_different_units_raises_data_error(tmp_path):
    trials = TRIAL_MAKERS["choice_rt"]()
    bm.read(trials[:240], "choice_rt", deadline=9).write(tmp_path / "a.csv")
    in_ms = trials[240:].assign(rt=1000 * trials["rt"])
    bm.read(in_ms, "choice_rt", rt_unit="ms").write(tmp_path / "b.csv")
    with pytest.raises(bm.DataError, match=r"b\.csv.*other settings"):
        bm.read(tmp_path, "choice_rt")


def test_without_recomputes_the_scale_of_priors():
    trials = make_bandit_trials()
    trials.loc[trials["subject"] == "s08", "reward"] *= 100
    scale = bm.read(trials, "bandit").without("s08").rows["reward_scale"][0]
    assert scale == pytest.approx(trials["reward"][:420].std(ddof=0))


def test_select_subjects_takes_ids_numbers_tables_and_masks():
    trials = make_bandit_trials()
    data = bm.read(trials.assign(subject=trials["subject"].str[1:].astype(int)), "bandit")
    for selection in (4, "4", [4.0], data.subjects.loc[["4"]], data.subjects["age"] == 29):
        assert list(data.select_subjects(selection).subjects.index) == ["4"]
        assert "4" not in data.without(selection).subjects.index
    with pytest.raises(bm.DataError, match="no subject 44"):
        data.select_subjects([44])


@parametrize_tasks
def test_edits_of_trials_equal_reading_the_edited_table(task):
    trials = TRIAL_MAKERS[task]()
    data = bm.read(trials, task)
    data.trials.drop(index=trials.index[trials["trial"] > 50], inplace=True)
    data.trials.sort_values("trial", ascending=False, inplace=True, ignore_index=True)
    data.subjects.sort_values("age", ascending=False, inplace=True)
    expected = bm.read(trials[trials["trial"] <= 50], task)
    pd.testing.assert_series_equal(compute_log_likelihood(data), compute_log_likelihood(expected))
    assert bm.signatures(data, "age_group").equals(bm.signatures(expected, "age_group"))


def test_edit_of_a_source_column_updates_derived_columns():
    trials = make_bandit_trials().rename(columns={"reward": "gain"}).assign(loss=5)
    data = bm.read(trials, "bandit", age_groups={"young": 0, "old": 30})
    data.trials["loss"] = 20
    data.subjects.loc["s01", "age"] = 45
    edited = data.select_subjects(data.subjects.index)
    np.testing.assert_array_equal(edited.rows["reward"], trials["gain"] - 20)
    assert edited.subjects.loc["s01", ["age", "age_group"]].tolist() == [45, "old"]


def test_edit_of_a_subject_column_in_trials_updates_subjects():
    data = bm.read(make_bandit_trials(), "bandit")
    data.trials["age_group"] = np.where(data.trials["age"] < 25, "a", "b")
    assert data.describe()["people"].to_dict() == {"a": 2, "b": 6}


def test_data_with_invalid_edit_raises_and_leaves_copies_unchanged():
    data = bm.read(make_bandit_trials(), "bandit")
    copy = data.copy()
    data.trials.loc[4, "reward"] = 999
    with pytest.raises(bm.DataError, match=r"data\.trials, column 'reward', row 4: 999"):
        data.describe()
    assert copy.describe()["trials"].sum() == 480
    copy.subjects.drop("s02", inplace=True)
    with pytest.raises(bm.DataError, match=r"data\.subjects has no row.* s02"):
        compute_log_likelihood(copy)
