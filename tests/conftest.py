import os

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["SHAPECONTRACTS_RAISE_FAULTS"] = "1"  # a fault of the checker's fails the test, and is not just a note


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SHAPECONTRACTS_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def mypy_cache(tmp_path_factory):
    """Shared, as mypy's first look at torch is slow."""
    return tmp_path_factory.mktemp("mypy-cache")
