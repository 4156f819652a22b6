"""Parameters that mean the same in several models."""

from .parameters import Parameter, Prior

ALPHA = Parameter("alpha", "logit", "learning rate", symbol="α")
OMEGA = Parameter("omega", "logit", "share of model-based control", symbol="ω", headline=True)
STICKINESS = Parameter("stickiness", "identity", "pull to repeat the last choice", unit="logits")
BETA = Parameter(
    "beta",
    "log",
    "inverse temperature",
    Prior(0, 2, 1),
    symbol="β",
    unit="1 / reward",
    per="reward_scale",
)
