"""Convergence diagnostics and their thresholds."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from scipy.special import ndtri

from ..utils.messages import format_count, format_list
from ..utils.notes import make_convergence_warning
from ..utils.types import BoolArray, FloatArray

MAX_R_HAT = 1.01
MIN_ESS = 400
# A subject's R-hat is noisier, and a fit has hundreds of them.
MAX_SUBJECT_R_HAT = 1.05
MIN_DRAWS = 10
R_HAT_CHUNK_SIZE = 32  # variables
DIVERGENCE_REMEDY = (
    "Check that the likelihood is finite and smooth for every value that the parameters' links "
    "allow."
)
SHORT_RUN_REMEDY = "Without draws= or an interruption, sampling continues until they have."
PYMC_REMEDY = "Give pm.sample more draws=."
EXHAUSTED_REMEDY = (
    "Longer chains have been tried, so the data may not identify these: hold one constant with "
    "fixed=, or narrow its prior with priors=."
)
GROUP_LEVEL_STATISTICS = {
    "group_mean": "mean",
    "group_spread": "spread",
    "effect": "effect",
    "correlation": "correlation",
    "frequency": "frequency",
}


def compute_rank_r_hat(draws: FloatArray) -> FloatArray:
    """Compute R-hat from the normal scores of `draws`, of shape (variable, chain, draw)."""
    flat = draws.reshape(len(draws), -1)
    count = flat.shape[1]
    order = np.argsort(flat)
    is_tied = np.diff(np.take_along_axis(flat, order, axis=1), prepend=np.nan, append=np.nan) == 0
    # The first and the last rank of each run of ties add up to twice its average rank.
    first = np.maximum.accumulate(np.arange(count) * ~is_tied[:, :-1], axis=1)
    from_end = np.maximum.accumulate(np.arange(count) * ~is_tied[:, :0:-1], axis=1)[:, ::-1]
    quantiles = ndtri((np.arange(2 * count) / 2 + 5 / 8) / (count + 1 / 4))
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, quantiles[first + count - 1 - from_end], axis=1)
    chains = scores.reshape(draws.shape)
    ratio = chains.mean(axis=2).var(axis=1, ddof=1) / chains.var(axis=2, ddof=1).mean(axis=1)
    return np.where(np.isnan(flat).any(axis=1), np.nan, np.sqrt(ratio + 1 - 1 / draws.shape[2]))


@np.errstate(all="ignore")
def compute_r_hat(draws: FloatArray) -> FloatArray:
    """Compute R-hat for `draws` of shape (chain, draw, ...). An undefined value is `inf`.

    It equals ArviZ's, whose loop over subjects' parameters would take a fifth of a fit's time.
    """

    def split_chains(values: FloatArray) -> FloatArray:
        half = values.shape[2] // 2
        return np.concatenate([values[..., :half], values[..., -half:]], axis=1)

    variables = np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)
    r_hats = []
    for start in range(0, len(variables), R_HAT_CHUNK_SIZE):
        chunk = split_chains(np.ascontiguousarray(variables[start : start + R_HAT_CHUNK_SIZE]))
        chunk = split_chains(chunk) if len(draws) == 1 else chunk
        folded = abs(chunk - np.median(chunk, axis=(1, 2), keepdims=True))
        r_hats.append(np.fmax(compute_rank_r_hat(chunk), compute_rank_r_hat(folded)))
    r_hat = np.concatenate(r_hats).reshape(draws.shape[2:])
    return np.nan_to_num(r_hat, nan=np.inf, posinf=np.inf)


@np.errstate(all="ignore")
def compute_diagnostics(draws: FloatArray) -> dict[str, FloatArray]:
    """Compute R-hat and the bulk and tail ESS for `draws` of shape (chain, draw, ...)."""
    return {
        "r_hat": compute_r_hat(draws),
        "ess_bulk": np.nan_to_num(array_stats.ess(draws, 0, 1)),
        "ess_tail": np.nan_to_num(array_stats.ess(draws, 0, 1, method="tail", prob=(0.05, 0.95))),
    }


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """The diagnostics of the hyperparameters, and the number of divergent transitions."""

    table: pd.DataFrame  # indexed by (statistic, group, parameter)
    divergence_count: int
    remedy: str = SHORT_RUN_REMEDY  # for chains that have not mixed

    @classmethod
    def from_draws(
        cls, posterior: xr.Dataset, diverging: BoolArray, remedy: str = SHORT_RUN_REMEDY
    ) -> Diagnostics:
        labels: list[tuple[str, str, str]] = []
        blocks = []
        for name, statistic in GROUP_LEVEL_STATISTICS.items():
            if name in posterior:
                draws = posterior[name]
                groups = draws["group"].to_numpy() if "group" in draws.dims else [""]
                labels += product([statistic], groups, draws[draws.dims[-1]].to_numpy())
                blocks.append(draws.to_numpy().reshape(*draws.shape[:2], -1))
        index = pd.MultiIndex.from_tuples(labels, names=["statistic", "group", "parameter"])
        table = pd.DataFrame(compute_diagnostics(np.concatenate(blocks, axis=2)), index)
        return cls(table, int(diverging.sum()), remedy)

    @property
    def ess(self) -> pd.Series:
        return self.table[["ess_bulk", "ess_tail"]].min(axis=1)

    @property
    def unmixed_parameters(self) -> list[str]:
        """The parameters, terms or pairs for which R-hat or the ESS fails, the worst first."""
        failing = self.ess[(self.table["r_hat"] > MAX_R_HAT) | (self.ess < MIN_ESS)]
        return list(failing.sort_values().index.unique("parameter"))

    @property
    def failed_criteria(self) -> list[str]:
        """A phrase for each convergence criterion that is not met."""

        def format_label(label: tuple[str, str, str]) -> str:
            return "the {0} of {2} in {1}".format(*label).removesuffix(" in ")

        failures = []
        if (max_r_hat := self.table["r_hat"].max()) > MAX_R_HAT:
            location = format_label(self.table["r_hat"].idxmax())
            failures.append(
                f"chains disagree on {location} (R-hat {max_r_hat:.3f}, over {MAX_R_HAT})"
            )
        if (min_ess := self.ess.min()) < MIN_ESS:
            location = format_label(self.ess.idxmin())
            failures.append(
                f"too few effective draws of {location} (ESS {int(min_ess)}, under {MIN_ESS})"
            )
        if self.divergence_count:
            failures.append(format_count(self.divergence_count, "divergent transition"))
        return failures

    @property
    def convergence_message(self) -> str:
        """The note that reports convergence, or the failed criteria and a remedy."""
        if not self.failed_criteria:
            return (
                f"Converged: group-level R-hat at most {self.table['r_hat'].max():.3f}, "
                f"ESS at least {int(self.ess.min())}, no divergences."
            )
        remedies = [DIVERGENCE_REMEDY] if self.divergence_count else []
        if len(names := self.unmixed_parameters):
            remedies.append(f"The chains have not mixed for {format_list(names)}. {self.remedy}")
        return make_convergence_warning(
            f"{'; '.join(self.failed_criteria)}. Do not report these numbers. {' '.join(remedies)}"
        )
