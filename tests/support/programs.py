"""Tests that need an outside program skip without it, except where everything must run."""

import os
import shutil

import pytest


def missing(reason):
    if os.environ.get("TICKWORK_TEST_ALL") == "1":
        pytest.fail(f"{reason}, and TICKWORK_TEST_ALL=1 forbids skipping")
    pytest.skip(reason)


def require(program):
    """The program's path."""
    return shutil.which(program) or missing(f"{program} is not on PATH")
