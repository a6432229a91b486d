"""Marks the sites in a kernel's source at which `warps.cpp` holds a warp's lanes together.

It reads C as our printer writes it: loops have braces, and a store is `name[index] = value`.
"""

import re
from itertools import pairwise
from typing import NamedTuple

_TOKEN = re.compile(r'//[^\n]*|"[^"\n]*"|\w+|[-+*/|&^=!<>]=|\S')
_ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "|=", "&=", "^="}
_STEP = "// step"
_BEFORE_A_STATEMENT = {";", "{", "}", ")", "else", _STEP}


class Marked(NamedTuple):
    """A site's number is that of its token, so an earlier site has a lower one.

    Attributes:
        sites: One more than the highest number.
        stores: The array that each store names, by site.
    """

    text: str
    sites: int
    steps: list[int]
    stores: dict[int, str]
    has_atomics: bool


def mark(source: str) -> Marked:
    found = [x for x in _TOKEN.finditer(source) if x[0] == _STEP or not x[0].startswith("//")]
    tokens = [x[0] for x in found]
    closing = _closing_brackets(tokens)
    functions = set(re.findall(r"__device__ [^\n{=]*? (?!__)(\w+)\(", source))
    before, after = [""] * len(tokens), [""] * len(tokens)
    stores, has_atomics, end_of_body = {}, False, -1
    for i, token in enumerate(tokens[:-1]):
        if i > end_of_body:
            end_of_body = closing[i] if token == "{" else -1
        elif token in ("for", "while"):
            body = closing[i + 1] + 1
            if tokens[body] != "{":
                raise NotImplementedError("to be counted, a loop needs braces after its condition")
            after[body] += f" lockstep::EndOfBody end{body}{{{closing[body]}}};"
        elif tokens[i + 1] == "(" and (token in functions or token.startswith("atomic")):
            site = f"Call({i})" if token in functions else f"at(lockstep::ATOMIC, {i})"
            has_atomics |= token not in functions
            before[i] += f"(lockstep::{site}, "
            after[closing[i + 1]] += ")"
        elif (
            tokens[i - 1] in _BEFORE_A_STATEMENT
            and tokens[i + 1] == "["
            and tokens[closing[i + 1] + 1] in _ASSIGNMENTS
        ):
            stores[i] = token
            before[i] += f"lockstep::stored({i}, "
            after[closing[i + 1]] += ")"

    steps = [i - 1 for i, token in enumerate(tokens) if token == _STEP]
    for i in steps:
        after[i] += f" lockstep::at(lockstep::STEP, {i});"

    gaps = [source[a.end() : b.start()] for a, b in pairwise(found)]
    pieces = zip(before, tokens, after, [*gaps, "\n"], strict=True)
    return Marked("".join(map("".join, pieces)), len(tokens), steps, stores, has_atomics)


def _closing_brackets(tokens: list[str]) -> dict[int, int]:
    closing, unclosed = {}, []
    for i, token in enumerate(tokens):
        if token in ("(", "[", "{"):
            unclosed.append(i)
        elif token in (")", "]", "}"):
            closing[unclosed.pop()] = i
    return closing
