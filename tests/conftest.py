import pytest
from hypothesis import settings
from support import confounded

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def data():
    return confounded()
