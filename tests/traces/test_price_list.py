import pytest

from clusterman.errors import ConfigError
from clusterman.traces.columns import Conventions
from clusterman.traces.price_list import read_price_list

HEADER = "type,dollars_an_hour\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **conventions):
        (tmp_path / "prices.csv").write_text(text, encoding="utf-8")
        return read_price_list(tmp_path / "prices.csv", Conventions(**conventions))

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "m5.large,0.096\nm5.8xlarge,1.536\n",
        "\ufeffOur prices\r\n\r\nInstance Type;Price per hour\r\nM5.large;0,096\r\nm5.8xlarge;1,536\r\nTotal;1,632\r\n",
        "API Name,On Demand\nm5.large,$0.096 hourly\nm5.8xlarge,1.536 USD\nm5.metal,n/a\n",
        "dollars_an_hour,vcpus,type\n0.096,2,m5.large\n1.536,32,m5.8xlarge\n0.096,2,m5.large\n",
    ],
)
def test_files_as_people_save_them_give_the_same_prices(read, text):
    assert read(text) == {"m5.large": 0.096, "m5.8xlarge": 1.536}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEADER + "m5.large,0\n", "no node is free"),
        (HEADER + "m5.large,-0.1\n", "negative"),
        (HEADER + "m5.large,€0.1\n", "not a plain number"),
        (HEADER + "m5.large,1536\n", "too much for one hour"),
        (HEADER + "m5 large,0.1\n", "not an instance type"),
        (HEADER + "m5.large,0.1\nm5.large,0.2\n", "line 3: m5.large has another price on line 2"),
        (HEADER + "m5.large,0,096\n", "3 cells under 2 headings"),
        ("m5.large,0.1\n" + HEADER + "m5.xlarge,0.2\n", "data above the header"),
        ("type;dollars_an_hour\nm5.8xlarge;1,536\n", "--decimal"),
        ("type,price per month\nm5.large,70\n", "--column"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, text, words):
    with pytest.raises(ConfigError, match=words):
        read(text)


def test_options_settle_a_doubtful_file(read):
    found = read("type;Linux\nm5.8xlarge;1,536\n", decimal="comma", columns={"dollars_an_hour": "Linux"})
    assert found == {"m5.8xlarge": 1.536}
