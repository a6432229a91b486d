"""Calling the user's real function so that it leaves no mark: no write lasts, and no report."""

from __future__ import annotations

import contextlib
import copy
import io
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .inputs.parts import ArrayPart, NumberPart, Part, RecordPart, SequencePart
from .values.reach import Snapshot, attributes_of, fetch, namespaces_of, place, reach
from .values.source import is_users
from .values.symbolic import MISSING
from .values.trace import Trace, exclusively

_ROUTINES = (types.MethodType, types.BuiltinMethodType, types.FunctionType)


def _silenced(function: Any) -> Callable[..., Any]:
    thread = threading.get_ident()

    def report(*args: Any, **kwargs: Any) -> Any:
        return None if threading.get_ident() == thread else function(*args, **kwargs)

    return report


def _home(owner: Any, key: Any) -> Any:
    """Where an entry or an attribute is kept."""
    is_slot = isinstance(getattr(type(owner), str(key), None), types.MemberDescriptorType)
    return owner if is_slot or isinstance(owner, dict | type) else vars(owner)


class Rehearsal(contextlib.ExitStack):
    """While it is open, the function that `trace` has read may be called.

    No copy of the user's objects would do: functions reach them through globals, and many cannot be
    copied. But the trace knows all that the function writes to, so that is put back afterwards.
    """

    def __init__(
        self, trace: Trace, buffers: Mapping[str, np.ndarray], *, sets_variables: bool
    ) -> None:
        """`sets_variables` gives swept globals and attributes their values in `buffers` too."""
        super().__init__()
        self._trace, self._buffers, self._sets_variables = trace, buffers, sets_variables
        # An object may have other names than its argument's, which a copy would not share.
        # By `id`, the arrays that replace those in the registers of modules.
        self.lent: dict[int, Any] = {}
        self._in_place = sets_variables or bool(trace.lasting_writes or trace.dropped)

    def open(self, keys: Iterable[str] | None) -> list[Any]:
        """Make all ready, and return the function and its arguments."""
        trace = self._trace
        self.enter_context(exclusively())
        self.enter_context(np.errstate(all="ignore"))
        self.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("ignore")
        self._keep_what_is_written()
        function, args = trace.roots[0], [self._real(part) for part in trace.inputs.args_with(keys)]
        for root, part in trace.inputs.others if self._sets_variables else ():
            value = self._real(part)
            for owner in root.owners:
                if root.kind == "default":
                    self._set_default(owner, root.key, value)
                else:
                    self._put(owner, root.key, value)
        if self._sets_variables and trace.wrappers:
            # A cache, or Numba, would remember a value that is only lent.
            self._replace(lambda value: trace.wrappers.get(id(value), value))
            function = trace.wrappers.get(id(function), function)
        if trace.dropped:
            self._silence()
        return [function, *args]

    def _keep(self, owner: Any, key: Any) -> None:
        self.callback(place, owner, key, fetch(owner, key))

    def _put(self, owner: Any, key: Any, value: Any) -> None:
        self._keep(owner, key)
        place(owner, key, value)

    def _keep_what_is_written(self) -> None:
        trace = self._trace
        for attributes, name in trace.cached:
            self._keep(attributes, name)
        owners = {id(table): owner for owner, table in trace.side_tables.values()}
        whole = [part.value for part in trace.parts] if trace.lasting_writes else []
        for container, _ in trace.lasting_writes.values():
            if id(container) in owners:
                for key in trace.stand_ins[id(container)][1]:
                    self._keep(owners[id(container)], key)
            elif isinstance(container, dict) and "__builtins__" in container:
                # Other threads may be using the other globals.
                for key, value in trace.stand_ins[id(container)][1].items():
                    if fetch(container, key) is not value:
                        self._keep(container, key)
            else:
                whole.append(container)
        if trace.frameworks and trace.lasting_writes:
            # A tensor is read through a copy or a view, which is all that the trace knows of.
            whole += reach(*trace.roots).values()
        self.callback(Snapshot(whole).restore)

    def _is_swept(self, part: Part) -> bool:
        buffers = self._trace.inputs.buffers
        if isinstance(part, NumberPart):
            return buffers[part.cell[0]].swept is not None
        if isinstance(part, ArrayPart):
            return bool(part.patches) or buffers[part.buffer].swept is not None
        inner = getattr(part, "parts", ())
        return any(map(self._is_swept, inner.values() if isinstance(inner, dict) else inner))

    def _real(self, part: Part) -> Any:
        """The user's own value wherever nothing in it is swept, with its own type and aliases."""
        if not self._is_swept(part):
            return part.value
        if isinstance(part, RecordPart):
            in_place = self._in_place or part.registered
            record = part.value if in_place else copy.copy(part.value)
            for key, each in part.parts.items():
                if key in part.registered:
                    if (real := self._real(each)) is not each.value:
                        self.lent[id(each.value)] = real
                elif self._is_swept(each):
                    self._put(_home(record, key), key, self._real(each))
            return record
        if type(part) is SequencePart:
            items = [self._real(each) for each in part.parts]
            return items if isinstance(part.value, list) else tuple.__new__(type(part.value), items)
        return part.example(self._buffers)

    def _set_default(self, function: Any, name: str, value: Any) -> None:
        code = function.__code__
        positional = code.co_varnames[: code.co_argcount]
        if name not in positional:
            self._put(function, "__kwdefaults__", {**(function.__kwdefaults__ or {}), name: value})
            return
        defaults = list(function.__defaults__ or ())
        defaults[:0] = [MISSING] * (len(positional) - positional.index(name) - len(defaults))
        defaults[positional.index(name) - len(positional)] = value
        self._put(function, "__defaults__", tuple(defaults))

    def _replace(self, substitute: Callable[[Any], Any]) -> None:
        """Substitute in every variable, attribute and entry that the function can reach."""
        places: list[tuple[Any, Any]]
        for owner in reach(*self._trace.roots).values():
            if is_users(owner):
                places = [(each, key) for each in namespaces_of(owner) for key in list(each)]
            elif isinstance(owner, dict | type):
                places = [
                    (owner, key) for key in (vars(owner) if isinstance(owner, type) else owner)
                ]
            else:
                places = [(owner, None)] if type(owner) is types.CellType else []
            for home, key in places:
                if (value := substitute(fetch(home, key))) is not fetch(home, key):
                    self._put(home, key, value)

    def _silence(self) -> None:
        trace = self._trace
        reporters = list(trace.reporters)
        if "print" in trace.dropped:
            files = (x for x in reach(*trace.roots).values() if issubclass(type(x), io.IOBase))
            reporters += [file.write for file in files if hasattr(file, "write")]
        self._replace(lambda x: _silenced(x) if type(x) in _ROUTINES and x in reporters else x)
        for function in reporters:
            owner = getattr(function, "__self__", None)
            home = attributes_of(sys.modules[function.__module__] if owner is None else owner)
            if home is not None:
                self._put(home, function.__name__, _silenced(function))
        if "logging" in trace.dropped:
            logger = sys.modules["logging"].Logger
            self._put(logger, "handle", _silenced(logger.handle))
        self.enter_context(contextlib.redirect_stdout(io.StringIO()))
        self.enter_context(contextlib.redirect_stderr(io.StringIO()))
