"""Public data sets that are not part of the repository. CLUSTERMAN_TEST_DATA names their directory."""

import os
from pathlib import Path

import pytest


def public_file(name):
    directory = os.environ.get("CLUSTERMAN_TEST_DATA")
    if not directory or not (path := Path(directory, name)).exists():
        pytest.skip(f"CLUSTERMAN_TEST_DATA does not name a directory with {name}")
    return path
