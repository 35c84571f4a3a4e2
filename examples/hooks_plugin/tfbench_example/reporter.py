"""A reporter: it adds a line for every result to the file that RATES_FILE names."""

import os

from tfbench_core import hookimpl


@hookimpl
def report(result):
    if path := os.environ.get("RATES_FILE"):
        with open(path, "a", encoding="utf-8") as file:
            print(result.id, result.status, result.value("exp_per_second"), file=file)
