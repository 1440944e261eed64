import os
import shutil

import pytest

from tests.support.acp import NODE_MODULES
from tests.support.daemon import Turnd
from tests.support.provider import ScriptedProvider


def pytest_runtest_setup(item):
    """`needs(NAME)` names a program, or "npm packages". CI must have them all."""
    for name in (name for mark in item.iter_markers("needs") for name in mark.args):
        if not (NODE_MODULES.exists() if name == "npm packages" else shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")


@pytest.fixture
def provider():
    with ScriptedProvider() as scripted:
        yield scripted


@pytest.fixture
def turnd(provider):
    """A home that is configured for `provider`. The daemon starts at `start()`, `connect()` or a command."""
    instance = Turnd(provider, forks=True)
    yield instance
    instance.close()
    assert provider.rejections == []
