"""A real beanstalkd, to compare with."""

import socket
import subprocess
import tempfile

from tests.support.servers import free_ports, wait_until


class Beanstalkd:
    def __init__(self, *, sync=False):
        self.port = free_ports()
        self._directory = tempfile.TemporaryDirectory(prefix="pyctl-beanstalkd-")
        self._options = ["-b", self._directory.name, "-f0"] if sync else []

    def __enter__(self):
        command = ["beanstalkd", "-l", "127.0.0.1", "-p", str(self.port), *self._options]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(self._listens)
        return self

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._directory.cleanup()
