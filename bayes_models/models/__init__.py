"""Cognitive models. Each name in `__all__` is included in the shared model tests."""

from .bandit.baseline import Baseline
from .bandit.delta_rule import DeltaRule
from .bandit.hybrid import Hybrid
from .bandit.increasing_regression import IncreasingRegression
from .bandit.wsls import WSLS
from .diffusion.ddm import DDM
from .diffusion.intertemporal import BiasDriftDDM, ScaledDifferenceDDM, ValueDifferenceDDM
from .discounting.curves import Exponential, Hyperbolic
from .guessing import Guessing
from .mixture import Mixture
from .two_step.decay import TwoStepDecay
from .two_step.hybrid import TwoStepHybrid
from .two_step.stay_regression import StayRegression
from .two_step.weights import TwoStepWeights

__all__ = [
    "DDM",
    "WSLS",
    "Baseline",
    "BiasDriftDDM",
    "DeltaRule",
    "Exponential",
    "Guessing",
    "Hybrid",
    "Hyperbolic",
    "IncreasingRegression",
    "Mixture",
    "ScaledDifferenceDDM",
    "StayRegression",
    "TwoStepDecay",
    "TwoStepHybrid",
    "TwoStepWeights",
    "ValueDifferenceDDM",
]
