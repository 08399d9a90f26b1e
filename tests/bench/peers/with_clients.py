"""Our own clients, with default settings. BENCH_WAY picks one."""

import os
from functools import partial

import uvloop

import pyctl
from tests.bench.peers import driver

way = os.environ["BENCH_WAY"]
queue = (pyctl.Client if way == "sync" else pyctl.AsyncClient)(driver.URL)
put, put_many = partial(queue.put, "bench"), partial(queue.put_many, "bench")


async def main():
    async with queue:
        await driver.produce_async(put, put_many if way == "async" else None, queue.tubes)


if way == "sync":
    driver.produce(put, put_many, queue.tubes)
else:
    uvloop.run(main())
