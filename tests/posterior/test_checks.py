"""Each predictive check fails where a model is wrong, and passes where it is right."""

import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import Level, Measurement, run_short_fit, simulate_measurements
from synthetic import make_frame

import bayes_models as bm
from bayes_models.hierarchy.binding import bind_model
from bayes_models.hierarchy.builder import build_hierarchy
from bayes_models.hierarchy.subject_parameters import SubjectParameters
from bayes_models.posterior.checks.decoding import TrialDecoder
from bayes_models.posterior.checks.guessing import compute_guessing_log_likelihood, scores_numbers
from bayes_models.posterior.checks.tables import SignatureDraws
from bayes_models.simulation.simulator import Simulator
from bayes_models.utils.bins import make_binning

RELEASED_DIRECTORY = Path(__file__).parents[1] / "storage" / "released"
SUBJECT_COUNT = 24
TRIAL_COUNT = 30
SAMPLING = {"draws": 100, "tune": 100}
# At this level, a correct model rarely fails any of a few rows.
STRICT = {"draws": 200, "interval": 0.99}


@pytest.fixture(scope="module")
def trials():
    generator = np.random.default_rng(0)
    is_older = np.arange(SUBJECT_COUNT) >= SUBJECT_COUNT // 2
    table = simulate_measurements(
        2 * is_older + generator.normal(0, 0.6, SUBJECT_COUNT),
        TRIAL_COUNT,
        site=np.where(is_older, "b", "a"),
    ).trials
    return table.assign(
        dose=generator.uniform(-1, 1, len(table)), cue=generator.choice(["x", "y"], len(table))
    ).sample(frac=1, random_state=0)


def fit_level(trials, **settings):
    return run_short_fit(Level(), bm.read(trials, Measurement), "site", **SAMPLING, **settings)


@pytest.fixture(scope="module")
def correct_fit(trials):
    return fit_level(trials)


@pytest.fixture(scope="module")
def dose_fit(trials):
    """Return a fit that omits an effect of dose, which only the second group has."""
    return fit_level(trials.assign(y=trials["y"] + trials["dose"] * (trials["site"] == "b")))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def compute_slope(trials):
    return np.polyfit(trials["dose"], trials["y"], 1)[0]


def test_check_by_omitted_predictor_fails_only_in_the_affected_group(correct_fit, dose_fit):
    assert not correct_fit.check(by="dose", **STRICT)["outside"].any()
    assert not dose_fit.check(**STRICT).xs("mean y", level="signature")["outside"].any()
    table = dose_fit.check(by="dose", **STRICT)
    assert not table.loc["a", "outside"].any()
    assert list(table.loc["b", "p_above"].iloc[[0, -1]]) == [1, 0]
    assert table.contrasts["outside"].iloc[[0, -1]].all()
    assert len(table.plot().axes) == 1


def test_check_by_two_columns_observed_matches_groupby(correct_fit, trials):
    table = correct_fit.check(by=["dose", "cue"], bins=[-0.5, 0, 1], draws=5)
    levels = pd.cut(trials["dose"], [-0.5, 0, 1], right=False)
    means = trials.groupby(["site", "cue", levels, "subject"])["y"].mean()
    np.testing.assert_allclose(table["observed"], means.groupby(level=[0, 1, 2]).mean())
    assert table.index[1] == ("a", "mean y by dose | cue = x", "0 to 1")


def test_check_statistic_contrast_fails_for_omitted_interaction(correct_fit, dose_fit):
    options = {"statistic": compute_slope, "draws": 40}
    table = dose_fit.check(**options)
    slopes = dose_fit.data.trials.groupby(["site", "subject"]).apply(compute_slope)
    expected = slopes.groupby("site").mean()
    np.testing.assert_allclose(table["observed"], expected)
    row = table.contrasts.loc["b - a", "compute_slope", "all trials"]
    assert row["observed"] == pytest.approx(expected["b"] - expected["a"])
    assert row["outside"]
    assert not correct_fit.check(**options).contrasts["outside"].any()
    assert len(table.contrasts.plot().axes) == 1


def test_check_statistic_grouped_by_subject_equals_one_call_per_subject(correct_fit):
    options = {"by": "cue", "draws": 5}
    expected = correct_fit.check(statistic=lambda x: {"max": x["y"].max()}, **options)
    actual = correct_fit.check(
        statistic=lambda x: x.groupby("subject")["y"].agg(["max"]), **options
    )
    pd.testing.assert_frame_equal(actual, expected)
    pd.testing.assert_frame_equal(actual.by_person, expected.by_person)


def test_check_spread_fails_if_subjects_cannot_differ(correct_fit, trials):
    def get_rows(fit):
        return fit.check(people="new", **STRICT).spread.xs("mean y", level="signature")

    expected = trials.groupby(["site", "subject"])["y"].mean().groupby("site").std()
    rows = get_rows(correct_fit)
    np.testing.assert_allclose(rows["observed"], expected)
    assert not rows["outside"].any()
    assert get_rows(fit_level(trials, priors={"level": bm.Prior(spread=0.001)}))["outside"].all()


def test_by_person_names_the_subject_with_other_noise(correct_fit, trials):
    assert not correct_fit.check(**STRICT).by_person["outside"].any()
    noisy = trials.assign(y=trials["y"] * np.where(trials["subject"] == "3", 2.5, 1))
    table = fit_level(noisy).check(**STRICT).by_person
    assert list(table.index[table["outside"]]) == ["3"]
    assert table.loc["3", "worst_signature"] == "SD of y within a person: all trials"
    assert "gain" not in table
    assert len(table.plot().axes) == 1


def test_subject_misfit_of_exchangeable_studies_has_nominal_error_rate():
    subject_count = 4000
    values = np.random.default_rng(0).exponential(size=(101, 3, subject_count))
    draws = SignatureDraws(
        [("s", x) for x in "abc"], values, np.zeros(3, bool), np.zeros(subject_count, int), ["g"]
    )
    rate = draws.compare_subjects(pd.RangeIndex(subject_count), 0.95)["outside"].mean()
    assert rate == pytest.approx(0.05, abs=0.012)


def test_by_person_names_exactly_the_guessers():
    model = bm.models.DeltaRule()
    design = bm.Design(
        bm.tasks.Bandit(payoffs=[[0, 0, 0, 1], [0, 1], [0, 1, 1, 1]]), 12, trials=150
    )
    truth = pd.DataFrame({"alpha": 0.3, "beta": 5.0, "stickiness": 0.0}, design.subjects().index)
    truth.loc[truth.index[:3], "beta"] = 1e-9
    table = run_short_fit(model, bm.simulate(model, design, truth, seed=1)).check(draws=10)
    assert list(table.by_person["no_better_than_guessing"]) == list(truth["beta"] < 1)
    assert table.by_person["gain"].iloc[:3].abs().max() < 5
    assert "3 people no better than guessing: s001, s002, s003" in repr(table)
    assert table.contrasts.empty
    assert len(table.by_person.plot().axes) == 2


@pytest.mark.parametrize("name", ["delta_rule", "bias_drift_ddm"])
def test_by_person_gain_is_trial_waic_minus_coin_flips(name):
    fit = bm.load(RELEASED_DIRECTORY / f"{name}.nc")
    outcomes = "choices" if fit.data.task.timings else "all"
    elpd = fit.waic("trial", outcomes=outcomes).pointwise["elpd"].groupby("subject").sum()
    choice_counts = fit.data.trials.groupby("subject")[fit.data.task.outcomes[0]].count()
    expected = elpd - choice_counts * math.log(1 / 2)
    np.testing.assert_allclose(fit.check(draws=2).by_person["gain"], expected, atol=1e-9)


class Rated(bm.Task):
    columns = (bm.Choice("choice"), bm.Number("rating", outcome=True))


class ScoresRating(Level):
    tasks = (Rated,)

    def run(p, task):
        for _ in task:
            task.choose("choice", p.level)
            task.score(-((task.read("rating") - p.level) ** 2))


class ReadsRating(ScoresRating):
    def run(p, task):
        rating = 0.0
        for _ in task:
            sign = 2 * task.read("choice") - 1
            task.score(math.log(bm.logistic(sign * (p.level + rating))))
            rating = task.read("rating")


@pytest.mark.slow
@pytest.mark.parametrize(("model", "expected"), [(ScoresRating(), True), (ReadsRating(), False)])
def test_scores_numbers_distinguishes_responses_from_feedback(model, expected):
    generator = np.random.default_rng(0)
    trials = make_frame(3, 10).assign(choice=[0, 1] * 15, rating=generator.normal(size=30))
    (block,) = build_hierarchy(model, bm.read(trials, Rated)).task_blocks
    draw = SubjectParameters.from_single_component(np.ones((3, 1)))
    assert scores_numbers(block, ["rating"], draw) == expected


def make_decoder(model, data):
    return TrialDecoder(data, Simulator(bind_model(model, data.task, data.rows), data.rows))


@pytest.fixture(scope="module")
def labelled_decoder(study):
    trials = study.trials.sample(frac=1, random_state=0)
    state = trials["state"].astype(str).map({"1": "blue", "2": "red"})
    trials = trials.assign(
        choice1=trials["choice1"].astype(str).map({"1": "left", "2": "right"}),
        choice2=state + trials["choice2"].astype(str),
        state=state,
        points=10 * trials["reward"],
    )
    return make_decoder(bm.models.TwoStepHybrid(), bm.read(trials, "two_step"))


def test_decode_table_of_simulation_reads_back_as_the_same_trials(labelled_decoder):
    data = labelled_decoder.data
    flipped = {name: 1 - data.rows[name] for name in ("choice1", "state", "reward")}
    rows = data.rows.with_columns(flipped)
    table = labelled_decoder.decode_table(rows)
    assert "points" not in table
    assert set(table["choice2"].dropna()) == set(data.trials["choice2"].dropna())
    actual = bm.read(table, "two_step").rows
    for name in data.task.outcomes:
        np.testing.assert_array_equal(actual[name], rows[name])


def test_decode_column_restores_milliseconds():
    rt = np.random.default_rng(0).integers(400, 900, 40)
    trials = pd.DataFrame({"subject": np.repeat([1, 2], 20), "response": rt % 2, "rt": rt})
    data = bm.read(trials, "choice_rt", rt_unit="ms")
    rows = data.rows.with_columns({"rt": data.rows["rt"] + 0.25})
    np.testing.assert_allclose(
        make_decoder(bm.models.DDM(), data).decode_column(rows, "rt"), rt + 250
    )


def test_guessing_log_likelihood_counts_only_scored_choices(labelled_decoder):
    is_complete = ~np.isnan(labelled_decoder.data.rows["choice2"])
    actual = compute_guessing_log_likelihood(labelled_decoder, 2.0 * is_complete)
    np.testing.assert_allclose(actual[is_complete], math.log(1 / 4))


def test_check_column_that_follows_from_outcomes_raises(trials):
    fit = fit_level(trials.assign(squashed=np.tanh(trials["y"] / 5)))
    for options in [{"by": "squashed"}, {"statistic": lambda x: x["squashed"].mean()}]:
        with pytest.raises(bm.DataError, match="'squashed' follows from the observed outcomes"):
            fit.check(**options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"by": "dos"}, bm.DataError, "by=: .*Did you mean 'dose'"),
        ({"bins": 3}, ValueError, "bins= needs by="),
        ({"by": "cue", "bins": 3}, ValueError, "needs a numeric column"),
        ({"by": "dose", "bins": [1, 0]}, ValueError, "ascending edges"),
        ({"by": "dose", "bins": 0}, ValueError, "positive integer"),
        ({"by": "dose", "bins": 500}, bm.DataError, "the limit is 100"),
        ({"by": "dose", "bins": [5, 6]}, bm.DataError, "nothing to check"),
        ({"statistic": "mean"}, TypeError, "must be a function"),
        ({"statistic": lambda x: "high"}, TypeError, "must return a number"),
    ],
)
def test_check_invalid_arguments_raise(correct_fit, options, error, message):
    with pytest.raises(error, match=message):
        correct_fit.check(draws=2, **options)


def test_make_binning_close_values_have_distinct_labels():
    column = pd.Series(100_000.0 + np.arange(50))
    binning = make_binning(column)
    assert len(set(binning.labels)) == 5
    assert list(np.bincount(binning.assign_codes(column))) == [10] * 5


class Gamble(bm.Task):
    columns = (bm.Number("gain"), bm.Number("loss"), bm.Choice("accepted"))

    def design(self, rows, people, generator):
        return {name: generator.uniform(1, 5, len(rows)) for name in ["gain", "loss"]}


class Prospect(bm.Model):
    tasks = (Gamble,)
    parameters = tuple(map(bm.Parameter, ["bias", "aversion", "habit"]))

    def run(p, task):
        previous = 0.5
        for _ in task:
            value = p.bias + task.read("gain") - p.aversion * task.read("loss")
            previous = task.choose("accepted", value + p.habit * (previous - 0.5))


@pytest.mark.slow
def test_check_task_without_signatures_detects_each_omitted_mechanism():
    population = {"bias": (0, 0.3), "aversion": (1, 0.1), "habit": (1.5, 0.2)}
    data = bm.simulate(Prospect(), bm.Design(Gamble, 15, trials=100), population, seed=1)

    def find_failures(**fixed):
        priors = {"bias": bm.Prior(0, 3, 1)}
        fit = run_short_fit(Prospect(fixed=fixed), data, priors=priors, **SAMPLING)
        table = fit.check(**STRICT)
        return set(table[table["outside"]].index.unique("signature"))

    assert not find_failures()
    assert "share of accepted repeated" in find_failures(habit=0)
    failures = find_failures(aversion=0)
    assert "share of accepted = 2 by loss" in failures
    assert "share of accepted" not in failures
