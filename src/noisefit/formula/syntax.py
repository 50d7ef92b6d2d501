"""The grammar. Whether `+` joins terms or adds numbers is decided later, by where it stands."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from noisefit.errors import FormulaError, quoted

MAX_LENGTH = 100_000
MAX_NESTING = 30

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LOGIC = ("|", "&")
BARS = ("|", "||")
# Every positional argument of these is computed from the rows. Other functions take options after the first.
_SEVERAL_OPERANDS = ("interval",)
# From the loosest binding to the tightest, as in R. Signs and powers bind tighter still.
_LEVELS = (BARS, ("&",), COMPARISONS, ("+", "-"), ("*", "/"), (":",))
_RANK = {operator: rank for rank, level in enumerate(_LEVELS) for operator in level}
# Any character beyond ASCII may be in a name: \w alone would miss the vowel signs of many scripts.
_LETTER = r"(?:[\w.]|[^\x00-\x7f\s])"
_PLAIN_NAME = re.compile(rf"(?![0-9]|\.[0-9]|\.$){_LETTER}+")
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    |(?P<name>{_LETTER}+)|(?P<ticked>`(?:[^`]|``)+`)|(?P<text>"[^"]*"|'[^']*')
    |(?P<symbol>\*\*|\|\||[<>=!]=|\S))""",
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class Node:
    """A piece of a formula. Two are equal if they differ only in spelling."""

    key: str
    text: str = field(compare=False)  # as it was typed
    kind: Literal["name", "number", "text", "dot", "list", "call", "group", "chain", "sign"] = field(
        compare=False
    )
    value: Any = field(default=None, compare=False)  # the literal, the function, or the operators
    parts: tuple[Node, ...] = field(default=(), compare=False)
    keywords: tuple[tuple[str, Node], ...] = field(default=(), compare=False)

    @property
    def label(self) -> str:
        """The name of its term."""
        return str(self.value) if self.kind == "name" else self.text

    @property
    def operands(self) -> tuple[Node, ...]:
        """Its parts, without those that are options of a call."""
        has_options = self.kind == "call" and self.value not in _SEVERAL_OPERANDS
        return self.parts[:1] if has_options else self.parts

    def walk(self) -> Iterator[Node]:
        """Every node within, inner ones first, but for the options of a call."""
        for part in self.operands:
            yield from part.walk()
        yield self

    def columns(self) -> list[str]:
        return list(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))


def spelt(name: str) -> str:
    """A column's name as it stands in a formula."""
    return name if _PLAIN_NAME.fullmatch(name) else f"`{name.replace('`', '``')}`"


def name_node(name: str) -> Node:
    return Node(spelt(name), spelt(name), "name", name)


def parse(text: str) -> tuple[Node | None, Node]:
    """The two sides of the `~`."""
    return _Parser(text).sides()


def parse_side(text: str) -> Node:
    """Text without a `~`."""
    parser = _Parser(text)
    node = parser.expression()
    parser.expect("")
    return node


class _Token(NamedTuple):
    kind: str
    text: str
    begin: int
    end: int


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise FormulaError(
                f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
                "Use '.' for all other columns."
            )
        self.text = text
        self.tokens = [
            _Token(kind, match[kind], *match.span(kind))
            for match in _TOKEN.finditer(text.rstrip())
            if (kind := match.lastgroup)
        ]
        self.tokens.append(_Token("end", "", len(text), len(text)))
        self.at = 0
        self.depth = 0

    def sides(self) -> tuple[Node | None, Node]:
        if not any(token.text == "~" for token in self.tokens):
            raise FormulaError(f"The formula {quoted(self.text)} has no '~'. Write it like 'y ~ x + z'.")
        left = None if self.next.text == "~" else self.expression()
        self.expect("~")
        right = self.expression()
        self.expect("")
        return left, right

    @property
    def next(self) -> _Token:
        return self.tokens[self.at]

    def takes(self, *symbols: str) -> str | None:
        if self.next.text not in symbols:
            return None
        self.at += 1
        return self.tokens[self.at - 1].text

    def expect(self, symbol: str) -> None:
        if self.takes(symbol) is None:
            raise self.unexpected(quoted(symbol) if symbol else "an operator such as '+'")

    def unexpected(self, wanted: str) -> FormulaError:
        token = self.next
        found = f"{quoted(token.text)} stands at character {token.begin + 1}" if token.text else "it ends"
        hint = "" if token.kind == "end" else " Put `backticks` around a name with spaces or punctuation."
        return FormulaError(
            f"Cannot read the formula {quoted(self.text)}: {found} where {wanted} should be.{hint}"
        )

    def since(self, first: int) -> str:
        return self.text[self.tokens[first].begin : self.tokens[self.at - 1].end]

    def expression(self, loosest: int = 0) -> Node:
        """Operators of one rank form one flat chain, so that a long sum does not nest."""
        first, node = self.at, self.signed()
        while (rank := _RANK.get(self.next.text, -1)) >= loosest:
            parts, operators = [node], []
            while operator := self.takes(*_LEVELS[rank]):
                operators.append(operator)
                parts.append(self.expression(rank + 1))
            node = self.chain(first, parts, operators)
        return node

    def chain(self, first: int, parts: list[Node], operators: list[str]) -> Node:
        key = "".join(operator + part.key for operator, part in zip(["", *operators], parts, strict=True))
        return Node(f"({key})", self.since(first), "chain", tuple(operators), tuple(parts))

    def signed(self) -> Node:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise FormulaError(f"The formula nests more than {MAX_NESTING} deep, which is the limit.")
        first = self.at
        if sign := self.takes("-", "+"):
            inner = self.signed()
            node = Node(f"({sign}{inner.key})", self.since(first), "sign", sign, (inner,))
        else:
            node = self.atom()
            if self.takes("^", "**"):
                node = self.chain(first, [node, self.signed()], ["^"])
        self.depth -= 1
        return node

    def atom(self) -> Node:
        first, token = self.at, self.next
        if self.takes("("):
            inner = self.expression()
            self.expect(")")
            return Node(inner.key, self.since(first), "group", None, (inner,))
        if self.takes("["):
            return self.call(first, "c", "]")
        if token.kind in ("symbol", "end"):
            raise self.unexpected("a column or a term")
        self.at += 1
        if token.kind == "number":
            if math.isinf(value := float(token.text)):
                raise FormulaError(f"The number {quoted(token.text)} in the formula is too large.")
            return Node(repr(value).removesuffix(".0"), token.text, "number", value)
        if token.kind == "text":
            return Node(repr(token.text[1:-1]), token.text, "text", token.text[1:-1])
        if token.kind == "ticked":
            return name_node(token.text[1:-1].replace("``", "`"))
        if self.takes("("):
            return self.call(first, token.text.removeprefix("np.").removeprefix("numpy."), ")")
        return (
            Node(".", ".", "dot") if token.text == "." else Node(token.text, token.text, "name", token.text)
        )

    def call(self, first: int, function: str, closing: str) -> Node:
        parts, keywords = [], []
        while not self.takes(closing):
            if self.next.kind == "name" and self.tokens[self.at + 1].text == "=":
                keyword = self.next.text
                self.at += 2
                keywords.append((keyword, self.expression()))
            else:
                parts.append(self.expression())
            if self.next.text != closing and not self.takes(","):
                raise self.unexpected(quoted(closing))
        inside = [part.key for part in parts] + sorted(f"{name}={part.key}" for name, part in keywords)
        kind: Literal["list", "call"] = "list" if function == "c" else "call"
        key = f"{function}({','.join(inside)})"
        return Node(key, self.since(first), kind, function, tuple(parts), tuple(keywords))
