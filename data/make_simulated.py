"""Write the simulated data sets of this directory: python data/make_simulated.py"""

from pathlib import Path

import bayes_models as bm

OUTPUT_DIRECTORY = Path(__file__).parent


def write_dataset(name, data):
    """Write the trials of `data`, and its subjects with their true parameters, as CSV files."""
    subject_columns = data.subjects.columns.union(["simulated"])
    trials = data.trials.drop(columns=subject_columns, errors="ignore").assign(simulated=1)
    trials.to_csv(OUTPUT_DIRECTORY / f"simulated_{name}.csv", index=False, float_format="%g")
    subjects = data.subjects.join(data.truth.add_prefix("true_"))
    subjects = subjects.drop(columns="simulated", errors="ignore")
    subjects.to_csv(OUTPUT_DIRECTORY / f"simulated_{name}_subjects.csv", float_format="%.4g")


if __name__ == "__main__":
    intertemporal = bm.examples.simulated_intertemporal()
    write_dataset("two_step", bm.examples.simulated_two_step())
    write_dataset("dynamic", bm.examples.simulated_dynamic())
    write_dataset("intertemporal", intertemporal)
    write_dataset("intertemporal_two_step", bm.examples.simulated_planning(intertemporal))
