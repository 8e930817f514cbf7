import gc

import pytest

from trials import model, served

__all__ = ["model", "served"]


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """As in a forked trial. Each mock searches the rest, which would hold every test and SDK."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()
