"""What pyproject.toml declares is what `.ci/oldest` tests."""

import re
import tomllib

from helpers import ROOT
from packaging.version import Version

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
FIRST_ON_THE_INDEX = {("beartype", "0.22"): "0.22.1"}


def floors(requirements):
    return dict(requirement.split(">=") for requirement in requirements if ">=" in requirement)


def test_the_oldest_versions_tested_are_those_declared():
    declared = floors([*PROJECT["dependencies"], *EXTRAS["mypy"], *EXTRAS["pytest"], *EXTRAS["server"]])
    declared["torchvision"] = floors(EXTRAS["test"])["torchvision"]  # each release needs its own torch
    oldest = {name: Version(FIRST_ON_THE_INDEX.get((name, floor), floor)) for name, floor in declared.items()}
    pins = re.findall(r"(\w+)==([\d.]+)", (ROOT / ".ci/oldest").read_text(encoding="utf-8"))
    assert {name: Version(pin) for name, pin in pins} == oldest
