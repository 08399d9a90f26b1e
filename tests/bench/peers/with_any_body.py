"""Our task for `strain`. It takes an argument of any size, and raises if BENCH_FAILS is set."""

import os

import pyctl
from tests.bench.peers import driver

FAILS = bool(os.environ["BENCH_FAILS"])

app = pyctl.App(driver.URL)


@app.task(name="task")
def task(argument: str) -> None:
    driver.started(driver.ARGUMENT)
    if FAILS:
        raise ValueError(argument[:20])
