import gc
import os
import re
import sys

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The tests start many processes, and each would otherwise compile every module that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(200_000, 20, 50)  # Compiling, which takes most of the tests' time, makes many objects.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each learner compiles kernels of its own, so a test of one that is no default counts as slow."""
    for item in items:
        if re.search("paced.q|ucb.[sh]cq|eps.greedy|triple.q|conrl|opt.cmdp|dope|psrl", item.name):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _tokens_stay_out_of_the_home_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.delenv("BUDGETRL_TOKEN", raising=False)
        yield
