"""Pictures of every page: python -m tests.apps.web.screenshots DIRECTORY

It runs a made-up shop's jobs through a real cluster. docs/dashboard.png is its `readme.png`.
"""

import itertools
import math
import random
import time
from pathlib import Path
from urllib.parse import urlencode

import click

import pyctl
from pyctl.admin import Admin
from tests.apps.web.support import chromium, dashboard, envelope, fail
from tests.support.cluster import Cluster

SIZES = {"wide": (1280, 800), "narrow": (390, 800)}
RATES = {"emails": 60, "webhooks": 90, "thumbnails": 40, "search.index": 120, "billing": 8}
BACKTRACE = """Traceback (most recent call last):
  File "shop/tasks.py", line 41, in deliver_webhook
    response = client.post(endpoint.url, json=event, timeout=10)
  File "httpx/_client.py", line 1144, in post
    return self.request(
httpx.ConnectTimeout: timed out"""


def stock(queue):
    """Return the id of a failure."""
    hooks = [envelope("deliver_webhook", 7100 + n, event="order.paid") for n in range(1240)]
    error = "timed out after 10 s: https://hooks.example.com/orders/{n}"
    [job, *_] = fail(queue, "webhooks", hooks, "ConnectTimeout", error, BACKTRACE, "app-1.4100")
    mails = [envelope("send_receipt", f"customer{n}@example.com") for n in range(86)]
    fail(queue, "emails", mails, "SMTPRecipientsRefused", "550 no such user: customer{n}")
    images = [envelope("resize", f"uploads/{n}.heic", width=640) for n in range(7)]
    fail(queue, "thumbnails", images, "UnidentifiedImageError", "cannot identify uploads/{n}.heic")
    queue.put_many("emails", [envelope("send_reminder", n) for n in range(930)], delay=7200)
    queue.put_many("exports", [envelope("export_orders", n) for n in range(42)])
    queue.pause("exports")
    queue.policy("webhooks", rate=500, running=64)
    queue.schedule(
        "reports", "daily-sales", envelope("sales"), cron="30 2 * * *", zone="Asia/Tokyo"
    )
    queue.schedule("billing", "renewals", envelope("renew_due"), every=20, overlap=True)
    return job


def trade(queue, seconds):
    """A rush that the workers fall behind on, and then catch up with."""
    dice, began = random.Random(7), time.monotonic()
    for tick in range(seconds * 4):
        rush = math.exp(-(((tick / (seconds * 4) - 0.45) * 8) ** 2))
        for tube, rate in RATES.items():
            count = round(rate / 4 * dice.uniform(0.7, 1.3) * (1 + rush))
            bodies = [envelope("handle", dice.randrange(10**5)) for _ in range(count)]
            queue.put_many(tube, bodies, retries=3, backoff=5)
            for job in queue.reserve_many(tube, count=round(rate / 4 * dice.uniform(1.1, 1.6))):
                if dice.random() < 0.004 + 0.05 * rush:
                    queue.fail(job, exception="ConnectTimeout", error="timed out")
                else:
                    queue.ack(job)
        time.sleep(max(began + (tick + 1) / 4 - time.monotonic(), 0))


def staff(queue):
    for n, tube in enumerate([*RATES, "webhooks"]):
        host, pid = f"app-{n // 3 + 1}", 4100 + n
        name = f"{host}.{pid}"
        queue.put_many(tube, [envelope("handle", n)] * 12, ttr=3600, priority=1)
        jobs = queue.reserve_many(tube, count=n * 3 % 7 + 1, worker=name)
        queue.progress(jobs[0], "3 of 8 parts")
        queue.attend(tube, name, ttl=3600)
        report = {"tubes": [tube], "jobs": [job.id for job in jobs], "processed": 1873 * (n + 2)}
        queue.heartbeat(name, ttl=3600, host=host, pid=pid, state="working", failed=n * 9, **report)


def places(queue, job):
    key = Admin(queue).keys("*webhooks*").items[0].key
    return {
        **{name: f"/{name}" for name in ("tubes", "jobs", "failures", "workers", "schedules")},
        **{name: f"/{name}" for name in ("cluster", "doctor", "keys", "operations", "missing")},
        "overview": "/",
        "tube": "/tube?name=webhooks&state=buried",
        "job": f"/job?id={job}",
        "shard": f"/shard?address={queue.primaries()[0]}",
        "key": f"/key?{urlencode({'name': key})}",
    }


def shoot(page, directory, name):
    for (size, (width, height)), scheme in itertools.product(SIZES.items(), ("light", "dark")):
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=directory / f"{name}-{size}-{scheme}.png")


def shoot_all(page, url, directory, paths, prefix=""):
    for name, path in paths.items():
        page.goto(url + path)
        page.locator(".searching").first.wait_for(state="detached")
        shoot(page, directory, prefix + name)


def shoot_changes(page, url, directory):
    page.goto(f"{url}/tube?name=webhooks")
    page.get_by_role("button", name="Drop…").click()
    shoot(page, directory, "dialog")
    page.goto(f"{url}/failures")
    page.get_by_role("button", name="Retry all…").click()
    page.get_by_text("Only some").click()
    shoot(page, directory, "count")
    page.locator("[name=rate]").fill("200")
    page.get_by_role("button", name="Count again").click()
    page.locator("#confirm button").click()
    page.wait_for_function("() => document.querySelector('progress').value > 300")
    shoot(page, directory, "retrying")


@click.command()
@click.argument("directory", type=click.Path(path_type=Path))
@click.option("--seconds", default=250, help="How long jobs run. History holds the last 240.")
def main(directory, seconds):
    with Cluster() as cluster, chromium() as browser:
        queue, page = pyctl.Client(cluster.primaries[0].url), browser.new_page()
        for node in cluster.primaries:
            node.redis.config_set("mymod.history-interval", 1)
        with dashboard(cluster.primaries[0].url) as url:
            empty = {name: f"/{name}" for name in ("", "failures", "workers", "schedules")}
            shoot_all(page, url, directory, empty, "empty-")
            job = stock(queue)
            trade(queue, seconds)
            staff(queue)
            page.set_viewport_size({"width": 1120, "height": 760})
            page.emulate_media(color_scheme="light")
            page.goto(url)
            page.screenshot(path=directory / "readme.png")
            shoot_all(page, url, directory, places(queue, job))
            shoot_changes(page, url, directory)
            cluster.primaries[2].kill()
            down = {name: f"/{name}" for name in ("", "failures", "cluster")}
            shoot_all(page, url, directory, down, "down-")
        with dashboard(queue, password="open sesame") as url:
            shoot_all(page, url, directory, {"login": "/"})


if __name__ == "__main__":
    main()
