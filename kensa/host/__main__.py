"""The start of a host, spawned trial or keeper: takes the channel, then hands over to pytest."""

import gc
import io
import os
import sys

from kensa.process import platform
from kensa.process.guard import stand_guard
from kensa.trial.mocking.python_starts import screen


def main() -> None:
    stand_guard(screen)
    # Imports make many objects and little garbage. The driver turns collection back on.
    gc.disable()
    # Orders and news move off the standard streams, which belong to the user's code.
    incoming, outgoing = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    platform.die_with_parent(tidily=True)

    # Once pytest runs, it parses each of a plugin's modules for asserts, unless it has them cached.
    import kensa.pytest  # noqa: F401
    from kensa.core.secrets import share_secrets, watch_environment
    from kensa.host.collecting import HostDriver
    from kensa.host.trial_process import SpawnedDriver
    from kensa.process.channel import Channel
    from kensa.records.control import Collect, Keep, Order, SecretLearned, Serve

    channel = Channel(incoming, outgoing, Order)
    share_secrets(lambda secret: channel.send(SecretLearned(secret=secret)))
    watch_environment()
    match channel.receive():
        case Collect() as order:
            HostDriver(channel, order).run_pytest()
        case Serve() as order:
            SpawnedDriver(channel, order).run_pytest()
        case Keep() as order:
            from kensa.host.keeper import Keeper

            Keeper(channel, order).run_pytest()


if __name__ == "__main__":
    main()
