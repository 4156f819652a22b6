"""A model with constant choice probabilities."""

from collections.abc import Mapping

from ...kernel.trial_matrix import TrialMatrix
from ...tasks.bandit import Bandit
from ...tasks.built_in_contexts import BanditContext
from ...tasks.context import ParameterValues
from ...tasks.dynamic.task import Dynamic
from ...utils.types import BoolArray
from ..base import Model
from ..parameters import Parameter
from .hybrid import Hybrid


def make_bias_parameter(option: int) -> Parameter:
    """Return the logit of the 1-based `option` relative to option 1."""
    return Parameter(f"bias_{option}", meaning=f"option {option} against option 1", unit="logits")


class Baseline(Model):
    """Constant choice probabilities: the softmax of (0, bias_2, ..., bias_K).

    Parameters
    ----------
    fixed : mapping of str to float, optional
        Parameters that have one value, on the natural scale, for all subjects.

    Examples
    --------
    >>> model = bm.models.Baseline()
    """

    tasks = (Dynamic, Bandit)
    citation = Hybrid.citation
    parameters = (make_bias_parameter(2),)

    def parameters_for(self, rows: TrialMatrix) -> tuple[Parameter, ...]:
        return tuple(map(make_bias_parameter, range(2, int(rows["n_options"].max()) + 1)))

    def applies_to(self, rows: TrialMatrix) -> Mapping[str, BoolArray]:
        option_counts = rows["n_options"][rows.starts[:-1]]
        return {
            make_bias_parameter(option).name: option_counts >= option
            for option in range(2, int(option_counts.max()) + 1)
        }

    @staticmethod
    def run(p: ParameterValues, task: BanditContext) -> None:
        logits = task.table(task.n_options(), 0.0)
        for _ in task:
            for option in range(1, len(logits)):
                logits[option] = p[option - 1]
            task.choice(logits)
