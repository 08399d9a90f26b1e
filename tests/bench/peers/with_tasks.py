"""Our tasks. BENCH_WAY is sync or async, and BENCH_SLEEP makes each sleep that many seconds."""

import asyncio
import os
import time

import pyctl
from tests.bench.peers import driver

SLEEP = float(os.environ.get("BENCH_SLEEP", 0))

app = pyctl.App(driver.URL)


def empty(argument: str) -> None:
    driver.started(argument)


async def async_empty(argument: str) -> None:
    driver.started(argument)


def sleep(argument: str) -> None:
    driver.started(argument)
    time.sleep(SLEEP)


async def async_sleep(argument: str) -> None:
    driver.started(argument)
    await asyncio.sleep(SLEEP)


functions = {"sync": (empty, sleep), "async": (async_empty, async_sleep)}
task = app.task(name="task")(functions[os.environ["BENCH_WAY"]][bool(SLEEP)])

if __name__ == "__main__":
    driver.produce(task.put, lambda arguments: task.put_many(zip(arguments)), app.client.tubes)
