"""Runs RLTest on this directory, with the module that PYCTL_SANITIZE selects."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.servers import FAULT_MARKS, SERVER, module, sanitizer_environment

HERE = Path(__file__).parent


def main(arguments):
    with tempfile.TemporaryDirectory(prefix="pyctl-rltest-") as scratch:
        logs = Path(scratch, "logs")
        # RLTest has no option for a server's environment, its standard error or its cluster file.
        server = Path(scratch, "server")
        variables = [f"{name}={value}" for name, value in sanitizer_environment().items()]
        server.write_text(
            '#!/bin/sh\n[ "$1" = --version ] || set -- "$@" --cluster-config-file "nodes-$$.conf"\n'
            f'exec {shlex.join(["env", *variables, SERVER])} "$@" 2>>"{scratch}/stderr.log"\n'
        )
        server.chmod(0o755)
        command = [sys.executable, "-m", "RLTest", "--module", module(), "--oss-redis-path", server]
        command += ["--redis-config-file", HERE / "redis.conf", "--log-dir", logs]
        command += ["--randomize-ports", "--enable-debug-command", "--check-exitcode"]
        command += ["--no-progress", "--test-timeout", "90", *(arguments or ["--test", HERE])]
        status = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(HERE.parents[2])})
        texts = [log.read_text(errors="replace") for log in Path(scratch).rglob("*.log")]
        faults = [text for text in texts if any(mark in text for mark in FAULT_MARKS)]
        return "\n".join(faults) or status.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
