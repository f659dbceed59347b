"""Reads one YAML file, with limits on its size and nesting."""

from pathlib import Path
from typing import Any, Final

import yaml

from clusterman.errors import ConfigError

MOST_BYTES: Final = 1 << 20
MOST_DEPTH: Final = 32
MOST_VALUES: Final = 100_000


class _Loader(yaml.SafeLoader):
    def construct_integer(self, node: yaml.ScalarNode) -> int:
        """YAML 1.1 would read the account 012345670123, or a limit of 010, as octal."""
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)


def read_document(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise ConfigError(f"{path}: is larger than the limit of {MOST_BYTES:,} bytes")
    return parse_document(data, str(path))


def parse_document(data: bytes | str, origin: str) -> Any:
    try:
        _check_nesting(data, origin)
        loader = _Loader(data)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root, origin)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        # The parser's excerpt of the line is left out, because it could contain a secret.
        line = f" line {error.problem_mark.line + 1}:" if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        if "'`'" in str(error.problem):
            hint = "; remove the ``` lines that came with the pasted text"
        raw = data if isinstance(data, bytes) else data.encode()
        if (position := raw.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            number = raw.count(b"\n", 0, position) + 1
            hint = f"; line {number} has a non-breaking space, so type a plain one"
        raise ConfigError(f"{origin}:{line} not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{origin}: byte {error.position} is not UTF-8 text; save the file as UTF-8") from None
    except ValueError as error:
        raise ConfigError(f"{origin}: not valid YAML: {error}") from None


def _check_nesting(data: bytes | str, origin: str) -> None:
    depth = 0
    for event in yaml.parse(data, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MOST_DEPTH:
            raise ConfigError(f"{origin}: is nested deeper than the limit of {MOST_DEPTH}")


def _check_nodes(root: yaml.Node, origin: str) -> None:
    """Follows aliases, because they can expand a small file without limit."""
    unvisited = [(root, 0)]
    for _ in range(MOST_VALUES):
        if not unvisited:
            return
        node, depth = unvisited.pop()
        if depth > MOST_DEPTH:
            raise ConfigError(f"{origin}: is nested deeper than the limit of {MOST_DEPTH}")
        if isinstance(node, yaml.SequenceNode):
            unvisited += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                line = key.start_mark.line + 1
                if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                    if key.value in lines:
                        raise ConfigError(
                            f"{origin}: line {line}: {key.value} is also set on line {lines[key.value]}; keep one"
                        )
                    lines[key.value] = line
                unvisited.append((value, depth + 1))
    raise ConfigError(f"{origin}: holds more than the limit of {MOST_VALUES:,} values")
