"""Start-up times of a new process, relative to the import time of the dependencies."""

import statistics
import sys
import tempfile
import time
from functools import partial

from measuring import measure_seconds, run_interleaved, run_python

DEPENDENCY_IMPORTS = "import pymc, nutpie, arviz"


def print_first_draw_times(data_directory):
    """Print the timestamp of a fit's first draw, and the latency of a second fit's first draw."""

    import bayes_models as bm
    from bayes_models.sampling.driver import Sampler

    def stop_at_first_draw(*arguments):
        raise StopIteration(time.time())

    def get_first_draw_time(data):
        try:
            bm.fit(bm.models.TwoStepHybrid(), data, "age_group", seed=1)
        except StopIteration as stop:
            return stop.value

    Sampler.finish_segment = stop_at_first_draw
    print(get_first_draw_time(bm.datasets.nussenbaum2020(data_directory)))
    second_data = bm.examples.simulated_two_step(people=75)
    start_time = time.time()
    print(get_first_draw_time(second_data) - start_time)


def make_process_timer(*arguments):
    """Return a callable that measures the seconds of a Python process with `arguments`."""
    return partial(measure_seconds, partial(run_python, *arguments))


def benchmark_startup(arguments):
    cache_directories = []
    second_fit_latencies = []

    def measure_first_draw():
        """Return the latency of the first draw, with the most recent cache directory."""
        flags = f"base_compiledir={cache_directories[-1]}"
        start_time = time.time()
        output = run_python(__file__, arguments.data / "nussenbaum2020", PYTENSOR_FLAGS=flags)
        first_draw_time, second_fit_latency = map(float, output.split())
        second_fit_latencies.append(second_fit_latency)
        return first_draw_time - start_time

    def measure_cold_first_draw(parent_directory):
        cache_directories.append(tempfile.mkdtemp(dir=parent_directory))
        return measure_first_draw()

    with tempfile.TemporaryDirectory() as directory:
        timers = {
            DEPENDENCY_IMPORTS: make_process_timer("-c", DEPENDENCY_IMPORTS),
            "import bayes_models": make_process_timer("-c", "import bayes_models"),
            "bayes-models --help": make_process_timer("-m", "bayes_models", "--help"),
            "first draw, cold": partial(measure_cold_first_draw, directory),
            "first draw, warm": measure_first_draw,
        }
        times = run_interleaved(timers, round_count=3).median()
    times["first draw of a second fit"] = statistics.median(second_fit_latencies)
    for name, seconds in times.items():
        print(f"{name}: {seconds:.2f} s, {seconds / times[DEPENDENCY_IMPORTS]:.2f}x", flush=True)


if __name__ == "__main__":
    print_first_draw_times(sys.argv[1])
