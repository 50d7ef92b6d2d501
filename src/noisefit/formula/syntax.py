"""The grammar. Whether `+` joins terms or adds numbers is decided later, by where it stands."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from noisefit.errors import FormulaError, quoted
from noisefit.formula.operators import EXTREMES

MAX_LENGTH = 100_000
MAX_NESTING = 30

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LOGIC = ("|", "&")
BARS = ("|", "||")
REMAINDERS = ("%", "%%")
FLAGS = {"True": True, "TRUE": True, "T": True, "False": False, "FALSE": False, "F": False}
# These names are constants only in a table that has no such column.
CONSTANTS = ("pi", "T", "F")

# The operators run from the loosest binding to the tightest. `%` binds as in Python and the rest as in R.
# Signs and powers bind tighter still.
_PRECEDENCE = (BARS, ("&",), COMPARISONS, ("+", "-"), ("*", "/", "%"), ("%%", "%in%"), (":",))
_RANK = {operator: rank for rank, operators in enumerate(_PRECEDENCE) for operator in operators}
# Every positional argument of these is computed from the rows. Other functions take options after the first.
_SEVERAL_OPERANDS = ("interval", *EXTREMES)
_SYNONYMS = {"factor": "C", "as.factor": "C"}
_PACKAGE = re.compile(r"^(?:np\.|numpy\.|math\.|\w+::)")
# Any character beyond ASCII may be in a name: \w alone would miss the vowel signs of many scripts.
_LETTER = r"(?:[\w.]|[^\x00-\x7f\s])"
_PLAIN_NAME = re.compile(rf"(?![0-9]|\.[0-9]|\.$){_LETTER}+")
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    |(?P<name>(?:(?:base|stats|splines)::)?{_LETTER}+)|(?P<ticked>`(?:[^`]|``)+`)|(?P<text>"[^"]*"|'[^']*')
    |(?P<symbol>\*\*|\|\||%%|%in%|[<>=!]=|\S))""",
    re.VERBOSE,
)

NodeKind: TypeAlias = Literal[
    "name", "number", "text", "flag", "dot", "list", "call", "group", "chain", "sign"
]


@dataclass(frozen=True, slots=True)
class Node:
    """A piece of a formula. Two are equal if they differ only in spelling."""

    key: str
    text: str = field(compare=False)  # as it was typed
    kind: NodeKind = field(compare=False)
    value: Any = field(default=None, compare=False)  # the literal, the function, or the operators
    parts: tuple[Node, ...] = field(default=(), compare=False)
    keywords: tuple[tuple[str, Node], ...] = field(default=(), compare=False)

    @property
    def label(self) -> str:
        """The name of its term: as it was typed, less the backticks around a bare name."""
        return str(self.value) if self.kind == "name" and self.text == self.key else self.text

    @property
    def operands(self) -> tuple[Node, ...]:
        """Its parts, without the options of a call or the list after %in%."""
        has_options = self.kind == "call" and self.value not in _SEVERAL_OPERANDS
        return self.parts[:1] if has_options or self.value == ("%in%",) else self.parts

    def walk(self) -> Iterator[Node]:
        """Yield its operands at every depth, inner ones first, and then the node itself."""
        for part in self.operands:
            yield from part.walk()
        yield self

    def columns(self) -> list[str]:
        """Return the names of the columns that it reads."""
        return list(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))


class Token(NamedTuple):
    kind: str
    text: str
    begin: int
    end: int


def columns_of(nodes: Iterable[Node]) -> list[str]:
    """Return the names of the columns that some nodes read, each once and in their order."""
    return list(dict.fromkeys(name for node in nodes for name in node.columns()))


def is_call(node: Node, *functions: str) -> bool:
    return node.kind == "call" and node.value in functions


def has_operator(node: Node, *operators: str) -> bool:
    return node.kind == "chain" and any(operator in operators for operator in node.value)


def spelt(name: str) -> str:
    """Return a column's name as it must stand in a formula."""
    return name if _PLAIN_NAME.fullmatch(name) else f"`{name.replace('`', '``')}`"


def name_node(name: str) -> Node:
    return Node(spelt(name), spelt(name), "name", name)


def constants_among(names: Collection[str]) -> tuple[str, ...]:
    """Return those of pi, T and F that are constants in a table with these columns."""
    return tuple(constant for constant in CONSTANTS if constant not in names)


def tokens_of(text: str) -> list[Token]:
    """Split the text. The last token is an empty one that marks the end."""
    if len(text) > MAX_LENGTH:
        raise FormulaError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
            "Use '.' for all other columns."
        )
    tokens = []
    for match in _TOKEN.finditer(text.rstrip()):
        kind = str(match.lastgroup)
        tokens.append(Token(kind, match[kind], *match.span(kind)))
    return [*tokens, Token("end", "", len(text), len(text))]


def parse(text: str, constants: Collection[str] = ()) -> tuple[Node | None, Node]:
    """Return the two sides of the `~`. `constants` holds those of pi, T and F that name no column."""
    return _sides(text, tuple(constant for constant in constants if constant in text))


# One fit reads its formula before and after it has seen the table's names.
@lru_cache(maxsize=4)
def _sides(text: str, constants: tuple[str, ...]) -> tuple[Node | None, Node]:
    parser = _Parser(text, constants)
    if not any(token.text == "~" for token in parser.tokens):
        raise FormulaError(f"The formula {quoted(text)} has no '~'. Write it like 'y ~ x + z'.")
    left = None if parser.next.text == "~" else parser.expression()
    parser.expect("~")
    return left, parser.rest()


def parse_side(text: str, constants: Collection[str] = ()) -> Node:
    """Return the node of a text without a `~`."""
    return _Parser(text, constants).rest()


class _Parser:
    def __init__(self, text: str, constants: Collection[str]) -> None:
        self.text = text
        self.tokens = tokens_of(text)
        self.constants = constants
        self.at = 0
        self.depth = 0

    def rest(self) -> Node:
        node = self.expression()
        self.expect("")
        return node

    @property
    def next(self) -> Token:
        return self.tokens[self.at]

    def takes(self, *symbols: str) -> bool:
        """Step over the next token if it is one of these, and say whether it was."""
        found = self.next.text in symbols
        if found:
            self.at += 1
        return found

    def expect(self, symbol: str) -> None:
        if not self.takes(symbol):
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
        while _RANK.get(self.next.text, -1) >= loosest:
            rank = _RANK[self.next.text]
            parts, operators = [node], []
            while self.takes(*_PRECEDENCE[rank]):
                operators.append(self.tokens[self.at - 1].text)
                parts.append(self.expression(rank + 1))
            if operators in (["=="], ["!="]):
                parts = [self.as_flag(parts[0], parts[1]), self.as_flag(parts[1], parts[0])]
            node = self.chain(first, parts, operators)
        return node

    def as_flag(self, node: Node, compared_with: Node) -> Node:
        """TRUE and its kin are values only in a test of equality. Elsewhere they name columns."""
        is_flag = node.text in FLAGS and (node.text not in CONSTANTS or node.text in self.constants)
        if is_flag and compared_with.columns():
            return replace(node, kind="flag", value=FLAGS[node.text])
        return node

    def chain(self, first: int, parts: list[Node], operators: list[str]) -> Node:
        key = "".join(operator + part.key for operator, part in zip(["", *operators], parts, strict=True))
        return Node(f"({key})", self.since(first), "chain", tuple(operators), tuple(parts))

    def signed(self) -> Node:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise FormulaError(f"The formula nests more than {MAX_NESTING} deep, which is the limit.")
        first, sign = self.at, self.next.text
        if self.takes("-", "+", "!"):
            inner = self.expression(_RANK["=="]) if sign == "!" else self.signed()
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
            value = float(token.text)
            if math.isinf(value):
                raise FormulaError(f"The number {quoted(token.text)} in the formula is too large.")
            return Node(repr(value).removesuffix(".0"), token.text, "number", value)
        if token.kind == "text":
            return Node(repr(token.text[1:-1]), token.text, "text", token.text[1:-1])
        if token.kind == "ticked":
            return name_node(token.text[1:-1].replace("``", "`"))
        unqualified = _PACKAGE.sub("", token.text)
        if self.takes("("):
            return _as_literal(self.call(first, _SYNONYMS.get(unqualified, unqualified), ")"))
        if token.text == ".":
            return Node(".", ".", "dot")
        if unqualified == "pi" and (token.text != "pi" or "pi" in self.constants):
            return Node(token.text, token.text, "number", math.pi)
        return Node(token.text, token.text, "name", token.text)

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
        key = f"{function}({','.join(inside)})"
        kind: NodeKind = "list" if function == "c" else "call"
        return Node(key, self.since(first), kind, function, tuple(parts), tuple(keywords))


def _as_literal(call: Node) -> Node:
    """Q("a name") is a column and as.Date("2010-01-31") a quoted date. Other calls come back unchanged."""
    if not is_call(call, "Q", "as.Date"):
        return call
    if [part.kind for part in call.parts] != ["text"] or call.keywords:
        raise FormulaError(f"In {quoted(call.text)}, {call.value} takes one text in quotes.")
    inner = name_node(call.parts[0].value) if call.value == "Q" else call.parts[0]
    return replace(inner, text=call.text)
