"""A bare loop on beanstalkd, which has no bulk put."""

import sys

import greenstalk

from tests.bench.peers import driver

client = greenstalk.Client(("127.0.0.1", driver.PORT))
if sys.argv[1] == "work":
    while True:
        job = client.reserve()
        driver.started(job.body)
        client.delete(job)
driver.produce(client.put)
