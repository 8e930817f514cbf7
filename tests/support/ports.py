"""Loopback addresses for servers that must be told their port before they start."""

import atexit
import socket
import sys


def reserved_address():
    """Nothing listens there, and until this process ends no other test is given that port.

    Linux hands out no port that is bound, yet lets a server that names it bind it too."""
    holder = socket.socket()
    if sys.platform == "linux":
        # A server may set either one.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    holder.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{holder.getsockname()[1]}"
    if sys.platform == "linux":
        atexit.register(holder.close)
    else:
        holder.close()
    return address
