"""Runs PyTorch's installed distributed_test suite against a backend.

The suite picks its tests by the backend's name. Here they are picked as for Gloo whatever the
backend, so that two backends' results compare test by test.
"""

import argparse
import importlib
import multiprocessing
import os
import sys
import time
import unittest
from typing import Any


def load_suite(backend: str, ranks: int) -> Any:
    os.environ["WORLD_SIZE"] = str(ranks)
    os.environ.update(BACKEND="gloo", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    suite: Any = importlib.import_module("torch.testing._internal.distributed.distributed_test")
    suite.BACKEND = os.environ["BACKEND"] = backend
    importlib.import_module("torch._dynamo")  # DDP would import it in every rank

    class Case(suite.TestDistBackend, suite.DistributedTest._DistTestBase):  # type: ignore[misc]
        def setUp(self) -> None:
            super().setUp()
            self._start_processes(multiprocessing.get_context("fork").Process)

        def _test_accumulate_gradients_no_sync(self, *args: Any, **kwargs: Any) -> None:
            suite.BACKEND = "gloo"  # the group exists; this only makes it build a CPU model
            super()._test_accumulate_gradients_no_sync(*args, **kwargs)

    return Case


def run_test(case: Any, name: str) -> tuple[str, str]:
    """Returns the outcome, and what explains it."""
    result = unittest.TestResult()
    unittest.TestSuite([case(name)]).run(result)
    for _, trace in result.errors + result.failures:
        return "failed", trace
    return ("skipped", "") if result.skipped else ("passed", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("tests", nargs="*", help="names of tests (default: all)")
    parser.add_argument("--start", type=int, default=0, help="how many tests to leave out first")
    parser.add_argument("--ranks", type=int, default=8, help="subgroup tests need 8 (the default)")
    args = parser.parse_args()

    case = load_suite(args.backend, args.ranks)
    counts = {"passed": 0, "failed": 0, "skipped": 0}
    for name in (args.tests or unittest.TestLoader().getTestCaseNames(case))[args.start :]:
        start = time.monotonic()
        outcome, trace = run_test(case, name)
        counts[outcome] += 1
        print(f"{trace}{outcome:8}{name} ({time.monotonic() - start:.1f} s)", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
