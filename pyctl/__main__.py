"""`python -m pyctl`."""

from pyctl.cli import main

main(prog_name="pyctl")
