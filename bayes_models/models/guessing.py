"""A mixture component for subjects who choose at random."""

from ..errors import ModelError
from .base import Model
from .parameters import Parameter


class Guessing(Model):
    """Every option is equally likely on every choice, whatever happened before.

    ::

        P(option) = 1 / number of options

    It has no parameters, and applies to any task with choices. In a `Mixture` it accounts for
    the subjects who did not do the task, and scores the same trials as the other models. Beside
    a diffusion model, every response is a contaminant.

    Examples
    --------
    >>> model = bm.models.Mixture([bm.models.TwoStepHybrid(), bm.models.Guessing()])
    """

    def check_parameters(self, parameters: tuple[Parameter, ...]) -> None:
        if self.fixed or self.tied or self.lapse is not False:
            raise ModelError("Guessing has no parameters, so it takes no fixed=, tied= or lapse=.")
