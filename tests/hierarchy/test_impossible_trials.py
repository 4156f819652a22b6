"""A trial that a diffusion model cannot produce raises an error with its cause and a remedy."""

import pandas as pd
import pytest

import bayes_models as bm


def read_response_times(min_rt, **settings):
    trials = pd.DataFrame({"subject": list("aabb"), "response": [0, 1, 0, 1]})
    return bm.read(trials.assign(rt=[0.8, 0.9, 0.7, min_rt]), "choice_rt", **settings)


@pytest.mark.parametrize(
    ("fixed", "min_rt", "settings", "remedy"),
    [
        ({"contaminant": 0}, 0.001, {}, "leave out contaminant=0"),
        ({"contaminant": 0, "t": 0.5}, 0.4, {}, "t, which is fixed at 0.5 s"),
        ({"t": 0.5}, 0.4, {"contaminant_range": 0.3}, "raise contaminant_range="),
    ],
)
def test_build_with_rt_below_non_decision_time_names_cause(fixed, min_rt, settings, remedy):
    expected = rf"trial 2 of b: rt \({min_rt} s\) is below the non-decision time.*{remedy}"
    with pytest.raises(bm.ModelError, match=expected):
        bm.build(bm.models.DDM(fixed=fixed), read_response_times(min_rt, **settings))


def test_build_with_impossible_timeout_omits_non_decision_hint():
    trials = pd.DataFrame({"subject": list("aabb"), "response": [0, 1, 0, None]})
    data = bm.read(trials.assign(rt=[0.8, 0.9, 0.7, None]), "choice_rt", deadline=2)
    with pytest.raises(bm.ModelError, match="-inf on trial 2 of b") as caught:
        bm.build(bm.models.DDM(contaminant=1), data)
    assert "non-decision" not in str(caught.value)
