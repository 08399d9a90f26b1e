"""A scripted stand-in for another shard."""

import select
import socket

import hiredis

PATIENCE = 15
HELLO = [b"MYMOD.HELLO"]
RUN_ID = "a" * 40


class Conversation:
    """One connection that the module made."""

    def __init__(self, connection):
        self.socket = connection
        self.socket.settimeout(PATIENCE)
        self._reader = hiredis.Reader()

    def read(self):
        """The next command, or None once the module has hung up."""
        while (command := self._reader.gets()) is False:
            try:
                chunk = self.socket.recv(1 << 20)
            except ConnectionResetError:
                return None
            if not chunk:
                return None
            self._reader.feed(chunk)
        return command

    def reply(self, *lines):
        self.socket.sendall("".join(f"{line}\r\n" for line in lines).encode())

    def greet(self, run_id=RUN_ID):
        assert self.read() == HELLO
        self.reply(f"${len(run_id)}", run_id)
        return self

    def message(self):
        """The next message, as (function, number)."""
        name, _sender, _run, function, _payload, number = self.read()
        assert name == b"MYMOD.INNERCOMMUNICATION"
        return int(function), int(number)

    def close(self):
        self.socket.close()


class FakePeer:
    """Holds a loopback port, and refuses connections to it unless it listens."""

    def __init__(self, listening=True):
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self._socket.settimeout(PATIENCE)
        self.port = self._socket.getsockname()[1]
        self._conversations = []
        if listening:
            self.listen()

    def listen(self):
        self._socket.listen()

    def accept(self):
        self._conversations.append(Conversation(self._socket.accept()[0]))
        return self._conversations[-1]

    def has_caller(self):
        return bool(select.select([self._socket], [], [], 0)[0])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for open_socket in [self._socket, *self._conversations]:
            open_socket.close()
