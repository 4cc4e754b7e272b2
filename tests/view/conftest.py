from functools import partial

import pytest

from tests.support.viewing import serving, settled


@pytest.fixture
def get(tmp_path):
    """Fetches a page of a viewer whose root is the test's folder."""
    with serving(tmp_path) as origin:
        yield partial(settled, origin)
