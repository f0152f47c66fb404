"""The command line and the output that the peer benchmarks share."""

import argparse
import importlib
import json
import sys
from pathlib import Path

BUDGET_NS = {"folding": 200, "binding": 192}


def arguments(description):
    """The parsed command line, the model's module and the model."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("testbeds", type=Path, help="the folder of folding.py and binding.py")
    parser.add_argument("model", choices=BUDGET_NS)
    parser.add_argument("out", type=Path, help="gets one more JSON line for each run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--ns", type=int, help="simulated time of each run")
    args = parser.parse_args()
    args.ns = args.ns or BUDGET_NS[args.model]
    sys.path.insert(0, str(args.testbeds))
    module = importlib.import_module(args.model)
    return args, module, getattr(module, args.model.capitalize())()


def append(args, method, seed, curve):
    """Add a run. Its curve has rows of simulated ns, free energy in kJ/mol and lifetime in ps."""
    line = {"model": args.model, "method": method, "random_seed": seed, "curve": curve}
    with args.out.open("a") as file:
        file.write(json.dumps(line, allow_nan=False) + "\n")
