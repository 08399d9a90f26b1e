"""The long fault run: `make faults ARGS="--seed 7 --rounds 20"`."""

import random
from pathlib import Path

import click

from tests.faults.run import run


@click.command()
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Default: random.")
@click.option("--rounds", type=click.IntRange(1), default=20, help="Each has every fault once.")
def main(seed, rounds):
    print(f"seed {seed}", flush=True)
    totals = run(seed, rounds, Path("build", f"faults-{seed}")).totals()
    print("No violations in:", ", ".join(f"{n} {what}" for what, n in totals.items()))


if __name__ == "__main__":
    main()
