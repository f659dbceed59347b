import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from clusterman.errors import ConfigError
from clusterman.kubernetes.documents import json_documents

ODD = ["=", "<<", "2026-03-01", "2026-13-45", "2026-03-01T08:00:00Z", "1:30", "22:22", "0123", "0x1F", "0b1", "1_000"]
ODD += ["on", "no", "y", ".inf", ".nan", "5e4567", "+1", "1.2.3", "\N{ARABIC-INDIC DIGIT ONE}"]
SCALARS = st.none() | st.booleans() | st.integers() | st.text("ab :#-=<\n\"'\\é😀.019", max_size=6)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a1=", max_size=2), inner)
)


def read(text):
    return [json.loads(document) for document in json_documents(text.encode(), "file")]


@pytest.mark.parametrize("text", ODD)
def test_a_scalar_with_no_json_type_is_text(text):
    assert read(f"args:\n- {text}\n{text}: x") == [{"args": [text], text: "x"}]


def test_the_types_of_json_are_kept():
    (found,) = read("a: [0, -5, 1.5, 1e+06, true, false, null, '5', \"true\", !!str 7]\nb:\n80: x")
    assert found == {"a": [0, -5, 1.5, 1e6, True, False, None, "5", "true", "7"], "b": None, "80": "x"}


@given(VALUES)
def test_what_was_written_as_yaml_is_read_back(value):
    documents = [{"value": value}, {"next": 1}]
    assert read(yaml.safe_dump_all(json.loads(json.dumps(documents)))) == documents


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("kind: List\nitems: []\nkind: List\nitems: []\n", "line 3 starts a second object; save each"),
        ("[a]: b", "line 1 has a key that is not text"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(text, words):
    with pytest.raises(ConfigError, match=words):
        read(text)
