"""Records as JSON lines over a pair of pipes."""

import contextlib
import functools
import os
import threading
from collections import deque
from typing import Any

import msgspec

from kensa.core.files import encode_verbatim

_READ_BYTES = 1 << 16
_decoder_for = functools.cache(msgspec.json.Decoder)


class Channel:
    def __init__(self, incoming: int, outgoing: int, kind: Any) -> None:
        self.incoming = incoming
        self.outgoing = outgoing
        self.at_end = False
        self._decoder = _decoder_for(kind)
        self._pieces: list[bytes] = []
        self._unread: deque[Any] = deque()
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        """A peer that has died is found by reading, so writing to one is no error."""
        data = memoryview(encode_verbatim(message) + b"\n")
        with self._sending, contextlib.suppress(BrokenPipeError):
            while data:
                data = data[os.write(self.outgoing, data) :]

    def feed(self, data: bytes) -> list[Any]:
        """The messages that `data` completes. No data means that the peer has closed."""
        self.at_end = not data
        whole, newline, rest = data.rpartition(b"\n")
        if not newline:
            self._pieces.append(rest)
            return []
        lines = b"".join([*self._pieces, whole]).split(b"\n")
        self._pieces = [rest]
        return [self._decoder.decode(line) for line in lines]

    def receive(self) -> Any:
        """Wait for the next message; None once the peer has closed."""
        while not self._unread and not self.at_end:
            self._unread.extend(self.feed(os.read(self.incoming, _READ_BYTES)))
        return self._unread.popleft() if self._unread else None

    def close(self) -> None:
        os.close(self.incoming)
        os.close(self.outgoing)
