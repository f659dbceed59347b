import re

from rich.text import Text

from clusterman.cli.views.output import columns, print_table, show, table

LONG = "a reason that is much too long to fit on one line of a narrow terminal"


def test_in_a_pipe_rows_are_aligned_whole_and_plain(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    show(Text("title"), [("Keep", table(("node", "why"), [("a", Text(LONG, "red")), ("longer", "[b]short")]))])
    assert capsys.readouterr().out == f"title\n\nKeep\n  node    why\n  a       {LONG}\n  longer  [b]short\n\n"


def test_on_a_terminal_a_long_cell_wraps_within_its_column(capsys, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "40"}.items():
        monkeypatch.setenv(name, value)
    show(Text("title"), [("", columns([("node-1", LONG)]))])
    lines = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out).splitlines()[1:-1]
    assert max(map(len, lines)) <= 40
    assert " ".join(line[len("  node-1  ") :].strip() for line in lines) == LONG


def test_a_long_table_is_cut_and_says_so(capsys):
    show(Text("title"), [("", columns([(str(n), "x") for n in range(5)]))], most=2)
    assert capsys.readouterr().out.splitlines()[1:4] == ["  0  x", "  1  x", "  and 3 more; --json lists all"]


def test_wide_characters_and_numbers_stay_aligned(capsys):
    print_table([("東京", "5"), ("paris", "100")], right=(1,))
    assert capsys.readouterr().out == "東京     5\nparis  100\n"
