import pytest

from tests.support.checkpoints import Bench


@pytest.fixture
async def bench(nursery, tmp_path):
    bench = Bench(nursery, tmp_path)
    yield bench
    await bench.checkpoints.close()
