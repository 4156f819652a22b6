from . import datasets, examples, exclusions, models, tasks
from .api.compare import compare, report, select_models
from .api.describe import by_group, signatures
from .api.fit import fit, fit_joint, load, prior_check
from .api.recovery import recover_models, recover_parameters
from .api.results import Fit
from .api.studies import calibrate, power
from .api.two_stage import correlate
from .classical.akaike import akaike_weights
from .classical.paired import compute_paired_difference
from .classical.point_estimates import fit_each
from .classical.responses import summarize_responses
from .data.dataset import Data
from .data.read import read
from .distributions.wiener.cdf import wiener_choice_probability, wiener_draw, wiener_survival
from .distributions.wiener.density import wiener_log_density
from .errors import ConvergenceWarning, DataError, DataWarning, ModelError
from .hierarchy.builder import build
from .kernel.context import MISSED
from .kernel.numba_types.math import logistic
from .models.base import Model
from .models.parameters import Derived, Parameter, Prior
from .plots.diffusion import plot_diffusion
from .plots.tasks import plot_schedules
from .simulation.design import Design
from .simulation.simulate import log_likelihood, simulate
from .tasks.base import Task
from .tasks.columns import Choice, Hidden, Number
from .tasks.steps import step

__all__ = [
    "MISSED",
    "Choice",
    "ConvergenceWarning",
    "Data",
    "DataError",
    "DataWarning",
    "Derived",
    "Design",
    "Fit",
    "Hidden",
    "Model",
    "ModelError",
    "Number",
    "Parameter",
    "Prior",
    "Task",
    "akaike_weights",
    "build",
    "by_group",
    "calibrate",
    "compare",
    "compute_paired_difference",
    "correlate",
    "datasets",
    "examples",
    "exclusions",
    "fit",
    "fit_each",
    "fit_joint",
    "load",
    "log_likelihood",
    "logistic",
    "models",
    "plot_diffusion",
    "plot_schedules",
    "power",
    "prior_check",
    "read",
    "recover_models",
    "recover_parameters",
    "report",
    "select_models",
    "signatures",
    "simulate",
    "step",
    "summarize_responses",
    "tasks",
    "wiener_choice_probability",
    "wiener_draw",
    "wiener_log_density",
    "wiener_survival",
]
