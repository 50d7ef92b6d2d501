"""Prints a Markdown table of the workloads whose module or name contains one of the given words."""

import importlib
import os
import sys
from pathlib import Path


def main(words):
    for setting in (
        "OPENBLAS_CORETYPE",
        "OPENBLAS_L2_SIZE",
    ):  # they would hold BLAS back, and with it the peers
        os.environ.pop(setting, None)
    import harness

    print("| workload | noisefit, ms | fastest peer | peer, ms | ratio | target | answers |")
    print("| --- | ---: | --- | ---: | ---: | ---: | --- |")
    all_agree = True
    for path in sorted((Path(__file__).parent / "workloads").glob("*.py")):
        for workload in importlib.import_module(f"workloads.{path.stem}").WORKLOADS:
            if not words or any(word in f"{path.stem}: {workload.name}" for word in words):
                row, agree = harness.run(workload)
                print(row, flush=True)
                all_agree &= agree
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
