"""Reproduce the results in docs/two-step-task.md. It takes 3 minutes.

python benchmarks/two_step_validation.py DIRECTORY    # DIRECTORY contains the Nussenbaum files
"""

import sys

from measuring import fit_model

import bayes_models as bm

FIXED_PARAMETERS = {"hybrid": {}, "model-free": {"omega": 0}, "model-based": {"omega": 1}}


def compare_two_step_models(data_directory):
    data = bm.datasets.nussenbaum2020(data_directory)
    fits = {
        name: fit_model(bm.models.TwoStepHybrid(fixed=fixed), data, "age_group")
        for name, fixed in FIXED_PARAMETERS.items()
    }
    for parameter in ("beta_mb", "omega"):
        print(fits["hybrid"].contrast(parameter))
    print(bm.compare(fits))
    for name in ("hybrid", "model-free"):
        print(fits[name].check().xs("reward × transition", level="condition"))


if __name__ == "__main__":
    compare_two_step_models(sys.argv[1])
