"""Makes every host name lead to loopback, in this process, so that clients can use real ones.

Some faults show only under a provider's own name. No look-up leaves the machine.
"""

import contextlib
import os
import socket
import sys
from unittest import mock


@contextlib.contextmanager
def names_lead_to_loopback():
    look_up = socket.getaddrinfo

    def to_loopback(host, port, *args, **kwargs):
        sys.audit("socket.getaddrinfo", host, port, 0, 0, 0)  # As the real function does.
        return look_up("127.0.0.1", port, *args, **kwargs)

    with mock.patch("socket.getaddrinfo", to_loopback), mock.patch.dict(os.environ, no_proxy="*"):
        yield
