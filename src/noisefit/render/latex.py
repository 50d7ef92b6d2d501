"""Typesets the expressions that `explain` prints, so that text and LaTeX cannot disagree. Nothing is run."""

from __future__ import annotations

import ast
import re

_GREEK = "alpha beta gamma delta eta lambda mu nu pi rho sigma tau theta phi Gamma Phi Sigma"
_SYMBOLS = {name: f"\\{name}" for name in _GREEK.split()} | {"inf": r"\infty", "coef": r"\beta"}
_FENCED = {"sqrt": r"\sqrt{%s}", "abs": r"\left|%s\right|"}
_BIG = {"sum": r"\sum_i", "prod": r"\prod_i"}
_RELATIONS = {ast.Lt: "<", ast.LtE: r"\le", ast.Gt: ">", ast.GtE: r"\ge", ast.Eq: "="}
_SUM, _SIGNED, _PRODUCT, _FRACTION, _ATOM = range(5)  # how tightly a piece holds together
_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}"} | {c: f"\\{c}" for c in "#$%&_{}"}


def escaped(text: str) -> str:
    """Return LaTeX that shows the text as it is."""
    return "".join(_ESCAPES.get(character, character) for character in text)


def typeset(equation: str) -> str | None:
    """Return the LaTeX of an equation, or None for other text.

    An equation is Python expressions joined by " = ", with ^ for a power and a'b for a transpose times b.
    """
    try:
        sides = (side.replace("^", "**").replace("'", "@") for side in equation.split(" = "))
        return " = ".join(_piece(ast.parse(side, mode="eval").body)[0] for side in sides)
    except (SyntaxError, ValueError, KeyError):
        return None


def _name(name: str) -> str:
    stem, _, index = name.partition("_")
    shown = _SYMBOLS.get(stem) or (stem if len(stem) == 1 else rf"\mathrm{{{escaped(stem)}}}")
    return f"{shown}_{{{_name(index)}}}" if index else shown


def _held(node: ast.expr, least: int = _SUM) -> str:
    """Return the node's LaTeX, in brackets if it holds together less tightly than `least`."""
    text, strength = _piece(node)
    return text if strength >= least else rf"\left({text}\right)"


def _piece(node: ast.expr) -> tuple[str, int]:
    """Return the node's LaTeX, and how tightly it holds together."""
    match node:
        case ast.Name(name):
            return _name(name), _ATOM
        case ast.Constant(int() | float() as value):
            digits, _, power = repr(value).partition("e")
            return (rf"{digits} \cdot 10^{{{int(power)}}}", _PRODUCT) if power else (digits, _ATOM)
        case ast.Constant(value) if value is Ellipsis:
            return r"\dots", _ATOM
        case ast.Tuple(indices):
            return ", ".join(map(_held, indices)), _SUM
        case ast.Subscript(ast.Name(name), index):
            return f"{_name(name)}_{{{_held(index)}}}", _ATOM
        case ast.Call(ast.Name("choose"), [above, below]):
            return rf"\binom{{{_held(above)}}}{{{_held(below)}}}", _ATOM
        case ast.UnaryOp(ast.USub(), operand):
            return f"-{_held(operand, _PRODUCT)}", _SIGNED
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
            return f"{_held(left)} {'+' if isinstance(sign, ast.Add) else '-'} {_held(right, _PRODUCT)}", _SUM
        case ast.BinOp(left, ast.Mult(), right):
            second = _held(right, _PRODUCT)
            joint = r" \cdot " if re.match(r"\d", second) else r"\,"
            return _held(left, _SIGNED) + joint + second, min(_PRODUCT, max(_piece(left)[1], _SIGNED))
        case ast.BinOp(left, ast.MatMult(), right):
            return rf"{{{_held(left, _ATOM)}}}^\top {_held(right, _FRACTION)}", _PRODUCT
        case ast.BinOp(ast.UnaryOp(ast.USub(), above), ast.Div(), below):
            return rf"-\frac{{{_held(above)}}}{{{_held(below)}}}", _SIGNED
        case ast.BinOp(above, ast.Div(), below):
            return rf"\frac{{{_held(above)}}}{{{_held(below)}}}", _FRACTION
        case ast.BinOp(base, ast.Pow(), power):
            return f"{{{_held(base, _ATOM)}}}^{{{_held(power)}}}", _FRACTION
        case ast.Call(ast.Name(name), [inside]) if name in _FENCED:
            return _FENCED[name] % _held(inside), _ATOM
        case ast.Call(ast.Name(name), [inside]) if name in _BIG:
            return f"{_BIG[name]} {_held(inside, _PRODUCT)}", _PRODUCT
        case ast.Call(ast.Name(name), arguments):
            return rf"{_name(name)}\left({', '.join(map(_held, arguments))}\right)", _ATOM
        case ast.Compare(left, [relation], [right]):
            return f"{_held(left)} {_RELATIONS[type(relation)]} {_held(right)}", _SUM
        case ast.IfExp():
            return rf"\begin{{cases}} {_cases(node)} \end{{cases}}", _SUM
    raise ValueError(ast.dump(node))


def _cases(node: ast.expr) -> str:
    if not isinstance(node, ast.IfExp):
        return rf"{_held(node)} & \text{{otherwise}}"
    return rf"{_held(node.body)} & \text{{if }} {_held(node.test)} \\ {_cases(node.orelse)}"
