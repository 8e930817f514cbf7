import gc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trials import model, served

__all__ = ["model", "served"]


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """As in a forked trial. Each mock searches the rest, which would hold every test and SDK."""
    # At its first use, Hypothesis asks the collector what holds its random generator.
    given(st.none())(lambda _: None)()
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()
