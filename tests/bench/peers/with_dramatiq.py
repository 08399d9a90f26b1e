import dramatiq
from dramatiq.brokers.redis import RedisBroker

from tests.bench.peers import driver

broker = RedisBroker(url=driver.URL)
dramatiq.set_broker(broker)


@dramatiq.actor
def task(argument):
    driver.started(argument)


if __name__ == "__main__":
    driver.produce(task.send, connect=broker.client.ping)
