"""Parses an expression into a tree of tuples. The first item of each is its operation."""

import re
from typing import Any, Final

from clusterman.core.cel.values import FUNCTIONS, UnsupportedError

Tree = tuple[Any, ...]

_TOKEN: Final = re.compile(
    r"""//[^\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[0-9][\w.]*|\w+|&&|\|\||[=!<>]=|\S""", re.ASCII
)
_ESCAPE: Final = re.compile(r"\\(.)")
_RELATIONS: Final = ("==", "!=", "<", "<=", ">", ">=", "in")
_MOST_TOKENS: Final = 1000
_MOST_NESTING: Final = 20


def parse(text: str) -> Tree:
    """Raises UnsupportedError."""
    tokens = [token for token in _TOKEN.findall(text) if not token.startswith("//")]
    if len(tokens) > _MOST_TOKENS:
        raise UnsupportedError
    parser = _Parser(tokens)
    tree = parser.expression()
    parser.expect("")
    return tree


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self._left, self._depth = ["", *reversed(tokens)], 0

    def expression(self) -> Tree:
        self._depth += 1
        if self._depth > _MOST_NESTING:
            raise UnsupportedError
        tree = self._series("||")
        if self._accept("?"):
            chosen = self._series("||")
            self.expect(":")
            tree = ("?", tree, chosen, self.expression())
        self._depth -= 1
        return tree

    def expect(self, token: str) -> None:
        if not self._accept(token):
            raise UnsupportedError

    def _accept(self, token: str) -> bool:
        found = self._left[-1] == token
        if found:
            self._next()
        return found

    def _next(self) -> str:
        return self._left.pop() if len(self._left) > 1 else ""

    def _series(self, sign: str) -> Tree:
        parts: list[Tree] = []
        while not parts or self._accept(sign):
            parts.append(self._series("&&") if sign == "||" else self._relation())
        return (sign, *parts) if len(parts) > 1 else parts[0]

    def _relation(self) -> Tree:
        left = self._unary()
        return (self._next(), left, self._unary()) if self._left[-1] in _RELATIONS else left

    def _unary(self) -> Tree:
        return ("!", self._postfix()) if self._accept("!") else self._postfix()

    def _postfix(self) -> Tree:
        tree = self._primary()
        for _ in range(_MOST_NESTING):
            if self._accept("["):
                tree = ("member", tree, self.expression())
                self.expect("]")
            elif not self._accept("."):
                break
            elif not (name := self._next()).isidentifier():
                raise UnsupportedError
            else:
                tree = _call(name, tree, *self._items(")")) if self._accept("(") else ("member", tree, ("value", name))
        return tree

    def _primary(self) -> Tree:
        token = self._next()
        if token == "(":
            tree = self.expression()
            self.expect(")")
            return tree
        if token == "[":
            return ("list", *self._items("]"))
        if token in ("true", "false"):
            return ("value", token == "true")
        if token.isidentifier():
            return _call(token, *self._items(")")) if self._accept("(") else ("variable", token)
        if len(token) > 1 and token[0] in "'\"" and set(_ESCAPE.findall(token)) <= set("\\'\""):
            return ("value", _ESCAPE.sub(r"\1", token[1:-1]))
        number = token + self._next() if token == "-" else token
        if not re.fullmatch("-?[0-9]{1,19}", number):
            raise UnsupportedError
        return ("value", int(number))

    def _items(self, end: str) -> list[Tree]:
        items: list[Tree] = []
        while not self._accept(end):
            if items:
                self.expect(",")
            items.append(self.expression())
        return items


def _call(name: str, *arguments: Tree) -> Tree:
    match name, *arguments:
        case "has", ("member", container, key):
            return ("in", key, container)
        case "bind", ("variable", "cel"), ("variable", variable), value, body:
            return ("bind", variable, value, body)
    if (name, len(arguments)) not in FUNCTIONS:
        raise UnsupportedError
    return ("call", FUNCTIONS[name, len(arguments)], *arguments)
