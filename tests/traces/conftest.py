import gzip
import json

import pytest


@pytest.fixture
def file(tmp_path):
    def file(content, name="input.csv"):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return file
