"""A simulation keeps the experiment, and replaces every column that depends on its outcomes."""

import numpy as np
import pandas as pd
import pytest

import bayes_models as bm

DELTA_RULE = {"alpha": 0.3, "beta": 0.05, "stickiness": 0.2}


def draw_response(task, name, logit):
    return task.choose(name, logit)


class CuedResponse(bm.Task):
    ordered = False
    columns = (bm.Choice("cue"), bm.Choice("go"), bm.Choice("sure", required=False))

    @bm.step
    def decide(task, logit):
        return draw_response(task, "go", logit)

    @bm.step
    def draw_rating(task, logit):
        return task.choose("sure", logit)


class DesignedCues(CuedResponse):
    def design(self, rows, people, generator):
        return {"cue": rows.position % 2}


class DrawnCues(CuedResponse):
    def environment(self, rows, generator):
        return {"cue": generator.integers(2, size=len(rows))}


class FollowCue(bm.Model):
    tasks = (CuedResponse,)
    parameters = (bm.Parameter("weight"),)

    def run(p, task):
        for _ in task:
            task.decide(p.weight * (2 * task.read("cue") - 1))


@pytest.fixture(scope="module")
def cued_data():
    rng = np.random.default_rng(0)
    trials = pd.DataFrame(rng.integers(2, size=(300, 2)), columns=["go", "sure"])
    trials = trials.assign(subject=trials.index % 3, cue=rng.choice(["blue", "red"], len(trials)))
    return bm.read(trials, CuedResponse)


@pytest.fixture(scope="module")
def bandit_trials():
    """Shuffled rows, with two labelled sessions and a gap in the trial numbers."""
    rng = np.random.default_rng(0)
    levels = [["a", "b", "c", "d"], ["drug", "placebo"], [*range(11, 30), *range(35, 60)]]
    trials = pd.MultiIndex.from_product(levels, names=["subject", "session", "trial"])
    trials = trials.to_frame(index=False)
    row_count = len(trials)
    trials["dose"] = 5 * (trials["session"] == "drug")
    trials["pupil"] = rng.normal(size=row_count)
    trials["response_deadline"] = rng.choice([2, 3], row_count)
    trials["correct_choice"] = np.where(trials["trial"] < 40, "left", "right")
    trials["choice"] = rng.choice(["left", "right"], row_count)
    trials["gain"] = 100
    trials["loss"] = rng.choice([0, -150], row_count)
    trials["RT1_ms"] = rng.uniform(300, 900, row_count)
    trials["correct"] = trials["choice"] == trials["correct_choice"]
    trials["richtig"] = 1 * trials["correct"]
    trials["taste"] = trials["choice"].map({"left": "f", "right": "j"})
    trials["repeated"] = trials["choice"] == trials["choice"].shift()
    trials["smiley"] = np.where(trials["loss"] == 0, "happy", "sad")
    trials["bank"] = (trials["gain"] + trials["loss"]).groupby(trials["subject"]).cumsum()
    return trials.sample(frac=1, random_state=0, ignore_index=True)


def assert_round_trips(model, simulated, **options):
    data = bm.read(simulated.trials, simulated.task, **options)
    np.testing.assert_allclose(
        bm.log_likelihood(model, data, simulated.truth),
        bm.log_likelihood(model, simulated, simulated.truth),
    )
    return data


def test_simulate_stimulus_keeps_values_and_drives_choices(cued_data):
    simulated = bm.simulate(FollowCue(), cued_data, {"weight": 50}, seed=1)
    assert list(simulated.trials["cue"]) == list(cued_data.trials["cue"])
    assert list(simulated.trials["go"] == "1") == list(cued_data.trials["cue"] == "red")
    assert "sure" not in simulated.trials
    assert_round_trips(FollowCue(), simulated)


@pytest.mark.slow
def test_prior_check_stimulus_is_unchanged(cued_data):
    table = bm.prior_check(FollowCue(), cued_data, draws=5, seed=1)
    cue = table.xs("share of cue", level="signature")
    np.testing.assert_allclose(cue["lower"], cue["observed"])


def test_simulate_design_without_stimulus_raises():
    with pytest.raises(bm.DataError, match="no values for cue"):
        bm.simulate(FollowCue(), bm.Design(CuedResponse, 2), {"weight": 1})


@pytest.mark.parametrize("task", [DesignedCues, DrawnCues])
def test_simulate_design_with_stimulus_uses_it(task):
    trials = bm.simulate(FollowCue(), bm.Design(task, 2), {"weight": 50}, seed=1).trials
    assert trials["cue"].nunique() == 2
    assert trials["cue"].equals(trials["go"])


def test_simulate_keeps_design_and_removes_consequences(bandit_trials):
    data = bm.read(bandit_trials, "bandit")
    simulated = bm.simulate(bm.models.DeltaRule(), data, DELTA_RULE, seed=1)
    design_columns = list(bandit_trials.loc[:, :"correct_choice"])
    assert set(simulated.trials) == {*design_columns, "choice", "reward", "simulated"}
    pd.testing.assert_frame_equal(simulated.trials[design_columns], data.trials[design_columns])
    assert set(simulated.trials["choice"]) == {"left", "right"}
    assert "RT1_ms" in simulated.notes[-1]
    reread = assert_round_trips(bm.models.DeltaRule(), simulated)
    np.testing.assert_array_equal(reread.rows["reward_scale"], simulated.rows["reward_scale"])


@pytest.mark.slow
def test_simulate_carried_sessions_read_back(bandit_trials):
    trials = bandit_trials.replace({"session": {"drug": "day 1", "placebo": "day 2"}})
    data = bm.read(trials, "bandit", learning="carry")
    simulated = bm.simulate(bm.models.DeltaRule(), data, DELTA_RULE, seed=1)
    assert list(simulated.trials["trial"]) == list(trials["trial"])
    assert_round_trips(bm.models.DeltaRule(), simulated, learning="carry")


@pytest.mark.slow
def test_simulate_unchosen_option_round_trips():
    design = bm.Design(bm.tasks.Bandit(payoffs=[[0, 1]] * 3), 3, trials=30)
    model = bm.models.Baseline()
    trials = bm.simulate(model, design, {"bias_2": 0, "bias_3": 0}, seed=1).trials
    trials["choice"] = trials["choice"].cat.rename_categories(["A", "B", "C"])
    simulated = bm.simulate(model, bm.read(trials, "bandit"), {"bias_2": -50, "bias_3": 1}, seed=1)
    assert_round_trips(model, simulated)


@pytest.mark.slow
def test_simulate_two_step_removes_transition(study):
    trials = study.trials.astype({"choice1": int, "state": int})
    trials["transition"] = np.where(trials["choice1"] == trials["state"], "common", "rare")
    data = bm.read(trials.drop(columns="state"), "two_step")
    simulated = bm.simulate(bm.models.TwoStepHybrid(), data, study.truth, seed=2)
    assert "transition" not in simulated.trials
    assert_round_trips(bm.models.TwoStepHybrid(), simulated)


@pytest.mark.slow
def test_simulate_choice_model_removes_rt_and_converts_units():
    population = {"k": 0.02, "beta": 0.4}
    model = bm.models.Hyperbolic()
    trials = bm.simulate(model, bm.Design("intertemporal", 3), population, seed=1).trials
    trials["rt"] = np.random.default_rng(0).uniform(500, 3000, len(trials))
    trials["delay_later"] /= 7
    data = bm.read(trials, "intertemporal", rt_unit="ms", delay_unit="weeks")
    simulated = bm.simulate(model, data, population, seed=2)
    assert "rt" not in simulated.trials
    assert_round_trips(model, simulated)


@pytest.mark.slow
def test_simulate_anticipations_do_not_become_timeouts():
    population = {"v": 1, "a": 1.5, "z": 0.5, "t": 0.3, "contaminant": 0.02}
    model = bm.models.DDM()
    task = bm.tasks.ChoiceRT(deadline=1.5)
    trials = bm.simulate(model, bm.Design(task, 3), population, seed=1).trials
    trials.loc[(trials["trial"] % 10 == 0) & trials["rt"].notna(), "rt"] = 0
    data = bm.read(trials.sample(frac=1, random_state=0), task, confirm={"rt": 0})
    assert_round_trips(model, bm.simulate(model, data, population, seed=2))
