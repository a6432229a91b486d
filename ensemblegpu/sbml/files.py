"""From a file as some tool has saved it to text that libsbml can be trusted with."""

from __future__ import annotations

import gzip
import re
import zlib
from pathlib import Path
from typing import Any
from xml.parsers import expat

from .places import Place

MOST_BYTES = 64 * 2**20
# libsbml recurses into elements, and would run out of stack.
DEEPEST_XML = 500

_DECLARATION = re.compile(r"\A\ufeff?(<\?xml\s.*?\?>)?", re.DOTALL)


def text_of(path: Path, libsbml: Any) -> str:
    """The XML, declared as UTF-8, with everything on the line where the file has it."""
    place = Place(str(path))
    data = _bytes_of(path, place)
    try:
        _check_structure(data, place)
    except expat.ExpatError as error:
        text = _declared(data.decode(errors="replace"))
        found = libsbml.readSBMLFromString(text)
        messages = [found.getError(k) for k in range(found.getNumErrors())]
        cause = next((x.getMessage() for x in messages if x.isXML()), expat.ErrorString(error.code))
        raise place._replace(line=error.lineno).error(f"is no valid XML: {cause.strip()}") from None
    except (ValueError, LookupError) as error:
        raise place._replace(line=1).error(
            f"cannot be decoded: {error}. Save it as UTF-8"
        ) from None
    pieces: list[str] = []
    decoder = expat.ParserCreate()
    decoder.DefaultHandler = pieces.append
    decoder.Parse(data, True)
    return _declared("".join(pieces))


def _bytes_of(path: Path, place: Place) -> bytes:
    with path.open("rb") as file:
        try:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            data = stream.read(MOST_BYTES + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise place.error(f"is a damaged gzip file: {error}") from None
    if len(data) > MOST_BYTES:
        raise place.error(f"holds more than {MOST_BYTES >> 20} MiB of XML, which is the limit")
    if data.startswith(b"PK"):
        raise place.error("is a zip or COMBINE archive. Unpack it, and read the SBML file in it")
    return data


def _check_structure(data: bytes, place: Place) -> None:
    parser, depth = expat.ParserCreate(), 0

    def refuse(cause: str) -> None:
        raise place._replace(line=parser.CurrentLineNumber).error(cause)

    def enter(*_: Any) -> None:
        nonlocal depth
        if (depth := depth + 1) > DEEPEST_XML:
            refuse(f"nests more than {DEEPEST_XML} elements, which is the limit")

    def leave(_: str) -> None:
        nonlocal depth
        depth -= 1

    parser.StartElementHandler, parser.EndElementHandler = enter, leave
    # Its entities could name other files, or expand without bound.
    parser.StartDoctypeDeclHandler = lambda *_: refuse(
        "has a DOCTYPE, which SBML has not. Delete it"
    )
    parser.Parse(data, True)


def _declared(text: str) -> str:
    own = '<?xml version="1.0" encoding="UTF-8"?>'
    return _DECLARATION.sub(lambda old: own + "\n" * old[0].count("\n"), text, count=1)
