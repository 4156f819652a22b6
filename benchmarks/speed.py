"""Reproduce the timings in docs/performance.md. Run it on an idle machine.

python benchmarks/speed.py DATA --hssm PYTHON    # every part except `large` and `hybrid`
python benchmarks/speed.py DATA --only calls     # selected parts
python benchmarks/speed.py DATA --only large     # 1,500 subjects, from the file to the report
python benchmarks/speed.py DATA --only hybrid    # Hybrid against a scan, and per-subject fits

DATA contains the directories nussenbaum2020 and cavanagh2011. The baselines need `pip install jax
cmdstanpy`, CmdStan (from conda-forge; set CMDSTAN), and a PYTHON that has hssm and nutpie. Peak
memory is read from Linux's /proc.
"""

import argparse
import secrets
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from pkgutil import resolve_name

from measuring import measure_seconds

# Each part is imported only in the process that runs it.
PARTS = {
    "starts": "speed_starts:benchmark_startup",
    "models": "speed_calls:benchmark_models",
    "real": "speed_calls:benchmark_real_data",
    "calls": "speed_calls:benchmark_public_calls",
    "gradients": "speed_peers:benchmark_gradients",
    "scan": "speed_peers:benchmark_scan",
    "stan": "speed_peers:benchmark_stan",
    "hssm": "speed_peers:benchmark_hssm",
    "large": "speed_calls:benchmark_large_study",
    "hybrid": "speed_peers:benchmark_hybrid",
}
DEFAULT_PARTS = [name for name in PARTS if name not in ("large", "hybrid")]


def run_part(name, arguments):
    print(f"\n== {name}", flush=True)
    seconds = measure_seconds(lambda: resolve_name(PARTS[name])(arguments))
    print(f"({seconds / 60:.1f} minutes)", flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=DEFAULT_PARTS)
    parser.add_argument("--hssm", help="an interpreter with hssm; without it, `hssm` is skipped")
    parser.add_argument(
        "--stan-people",
        dest="stan_group_size",
        type=int,
        default=5,
        help="the number of subjects per group in `stan`",
    )
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10_000))
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    print(f"Simulated studies and chains from seed {arguments.seed}")
    with tempfile.TemporaryDirectory() as arguments.build_directory:
        # Each part runs in a new process, so that its peak memory is independent of the others.
        for name in arguments.only:
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                executor.submit(run_part, name, arguments).result()
