"""The app that the workers of these tests run. Each task notes its steps in a file."""

import asyncio
import ctypes
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import time
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

import pyctl

app = pyctl.App(deadline=float(os.environ.get("SAMPLE_DEADLINE", 15)))
context = ContextVar("context", default=None)
time.sleep(float(os.environ.get("SAMPLE_LOAD_SECONDS", 0)))


def place(name):
    return Path(os.environ["SAMPLE_DIRECTORY"], name)


def note(step, key):
    with place("steps").open("a") as steps:
        steps.write(json.dumps([step, key, os.getpid(), time.monotonic()]) + "\n")


@app.on_error
def report(job, error):
    note("error", f"{job.task} {type(error).__name__}")


@app.task
def quick(key: str) -> None:
    note("start", key)


@app.task
async def aquick(key: str) -> None:
    note("start", key)


@app.task
def empty() -> None:
    pass


@app.task
def gated(key: str) -> None:
    """Runs until the file `key` exists."""
    note("start", key)
    try:
        while not place(key).exists():
            time.sleep(0.01)
    finally:
        note("end", key)


@app.task
async def agated(key: str) -> None:
    note("start", key)
    try:
        while not place(key).exists():
            await asyncio.sleep(0.01)
    finally:
        note("end", key)


@app.task
def hold_gil(key: str, seconds: int) -> None:
    note("start", key)
    ctypes.PyDLL(None).sleep(seconds)
    note("end", key)


@app.task(timeout=0.3, retries=0)
def spin() -> None:
    while True:
        pass


@app.task(timeout=0.3, retries=0)
async def dawdle() -> None:
    await asyncio.sleep(60)


@app.task(timeout=0.3, retries=0)
def defy() -> None:
    note("child", subprocess.Popen(["sleep", "60"]).pid)
    while True:
        with suppress(BaseException):
            ctypes.PyDLL(None).sleep(60)


@app.task
def block(key: str) -> None:
    note("start", key)
    time.sleep(60)


@app.task(retries=1)
def kill(whole_worker: bool = False) -> None:
    note("start", "kill")
    time.sleep(0.05)
    os.kill(os.getppid() if whole_worker else os.getpid(), signal.SIGKILL)
    time.sleep(60)


@app.task(retries=0)
def nap(key: str, seconds: float) -> None:
    note("start", key)
    time.sleep(seconds)
    note("end", key)


class Unprintable(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


class Untimed(pyctl.Retry):
    def __init__(self):
        pass


@app.task(retries=0)
async def stop_loop() -> None:
    async def leave():
        raise SystemExit(3)

    await asyncio.gather(leave())


@app.task(retries=0)
async def anap(key: str, seconds: float) -> None:
    await asyncio.sleep(seconds)
    note("end", key)


@app.task(name="fail", retries=2, backoff=0.01)
def fail(how: str) -> None:
    note("attempt", pyctl.current_job().attempt)
    if how == "later" and not place("later").exists():
        place("later").touch()
        raise pyctl.Retry(0.2)
    if how != "later":
        raise {
            "plain": ValueError("no good"),
            "never": pyctl.NoRetry("no such user"),
            "SystemExit": SystemExit(3),
            "Unprintable": Unprintable(),
            "Untimed": Untimed(),
            "odd": ValueError("\x1b[2J\ud800\n" + "é" * 100_000),
        }[how]


@app.task(name="add", keep=60)
def add(a: int, b: int = 1) -> int:
    logging.getLogger("sample").info("adding")
    return a + b


@app.task
async def echo(value):
    return object() if value == "object" else value


@app.task
def report_progress(key: str) -> None:
    for done in range(1001):
        pyctl.current_job().progress(f"{done} of 1000")
    gated(key)


@app.task(tube="raw", raw=True)
def raw(body: bytes) -> None:
    note("start", body.hex() if len(body) < 1000 else len(body))


@app.task(keep=60)
def fork_and_terminate() -> int:
    forks = multiprocessing.get_context("fork")
    started = forks.Event()
    child = forks.Process(target=lambda: (started.set(), time.sleep(60)))
    child.start()
    started.wait()
    child.terminate()
    child.join()
    return child.exitcode


@app.task(keep=60)
def swap(value: str) -> str | None:
    before = context.get()
    context.set(value)
    return before


@app.task
def fan_out(key: str) -> None:
    quick.put(key)


if rules := os.environ.get("SAMPLE_SCHEDULES"):
    for name, rule in json.loads(rules).items():
        quick.schedule(name, args=[name], **rule)
if "SAMPLE_NOTE_LOAD" in os.environ:
    note("loaded", None)
