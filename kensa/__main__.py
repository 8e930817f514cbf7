"""Runs `python -m kensa`."""

from kensa.cli.main import main

main()
