import asyncio

import uvloop
from taskiq_redis import RedisStreamBroker

from tests.bench.peers import driver

# From the stream's start, so that it does not matter which side makes the group.
broker = RedisStreamBroker(driver.URL, xread_count=1000, consumer_id="0")
AT_ONCE = 50


@broker.task("task")
async def task(argument):
    driver.started(argument)


async def put_many(arguments):
    for start in range(0, len(arguments), AT_ONCE):
        await asyncio.gather(*map(task.kiq, arguments[start : start + AT_ONCE]))


async def main():
    await broker.startup()
    await driver.produce_async(task.kiq, put_many)
    await broker.shutdown()


if __name__ == "__main__":
    uvloop.run(main())
