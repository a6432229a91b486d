"""The part of a module that is the same for every kernel: its entry points and the member queue.

A launch is an array of 8-byte slots that its threads share: the fields of `Launch`, and from
`FIRST_ARGUMENT` on the kernel's leaves, each as an address, a double or a 64-bit integer.

- `lead(launch, workspace)` is called with the GIL, and lets go of it. Now and then it takes it back
  to call the launch's `tick`, which gives Python's signal handlers their turn. If that raises, it
  cancels the launch and returns with the exception set.
- `work(launch, workspace, null)` is what the other threads call, without the GIL.
"""

from __future__ import annotations

import enum

PYTHON_SYMBOLS = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyObject_CallNoArgs", "Py_DecRef")
# A thread's heart beats once in this many multiply-adds: so seldom that a beat costs nothing, and
# still many times in each tick of the progress bar.
_FUEL = 1 << 17
# Arguments are read all the time, so they keep off the cache lines that threads write to.
FIRST_ARGUMENT = 24


class Launch(enum.IntEnum):
    UNCLAIMED = 0  # The first member that no thread has taken.
    DONE = 1
    CANCELLED = 2
    COUNT = 3
    CHUNK = 4
    TICK = 5  # A Python callable.
    BEATS_PER_TICK = 6


class Thread(enum.IntEnum):
    """The slots of a thread's own state."""

    FUEL = 0
    NEXT = 1  # The part of its chunk that no lane has been given.
    END = 2
    UNREPORTED = 3  # Members that are done, and not yet counted in the launch.
    BEATS = 4
    PYTHON = 5  # Its Python thread state, if it leads.


def field_address(field: Launch | Thread) -> str:
    base = "%launch" if isinstance(field, Launch) else "%thread"
    return f"getelementptr i64, ptr {base}, i64 {field.value}"


def support_code(lanes: int) -> str:
    at, members = field_address, f"<{lanes} x i64>"
    return f"""\
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare void @Py_DecRef(ptr)

define void @lead(ptr %launch, ptr %workspace) #0 {{
  %python = call ptr @PyEval_SaveThread()
  call void @work(ptr %launch, ptr %workspace, ptr %python)
  call void @PyEval_RestoreThread(ptr %python)
  ret void
}}

define void @work(ptr %launch, ptr %workspace, ptr %python) #0 {{
  %thread = alloca [{len(Thread)} x i64]
  store [{len(Thread)} x i64] zeroinitializer, ptr %thread
  store i64 {_FUEL}, ptr %thread
  %python.at = {at(Thread.PYTHON)}
  store ptr %python, ptr %python.at
  call fastcc void @kernel(ptr %launch, ptr %thread, ptr %workspace)
  call fastcc void @publish(ptr %launch, ptr %thread)
  ret void
}}

define internal fastcc void @publish(ptr %launch, ptr %thread) #0 {{
  %unreported.at = {at(Thread.UNREPORTED)}
  %unreported = load i64, ptr %unreported.at
  store i64 0, ptr %unreported.at
  %done.at = {at(Launch.DONE)}
  atomicrmw add ptr %done.at, i64 %unreported monotonic
  ret void
}}

; Returns whether the launch is cancelled. If so the fuel stays spent, so that callers stop too.
define internal fastcc i1 @heartbeat(ptr %launch, ptr %thread) cold #0 {{
  %cancelled.at = {at(Launch.CANCELLED)}
  %cancelled = load atomic i64, ptr %cancelled.at monotonic, align 8
  %is.cancelled = icmp ne i64 %cancelled, 0
  br i1 %is.cancelled, label %stop, label %beat
beat:
  call fastcc void @publish(ptr %launch, ptr %thread)
  %beats.at = {at(Thread.BEATS)}
  %beats.before = load i64, ptr %beats.at
  %beats = add i64 %beats.before, 1
  store i64 %beats, ptr %beats.at
  %period.at = {at(Launch.BEATS_PER_TICK)}
  %period = load i64, ptr %period.at
  %python.at = {at(Thread.PYTHON)}
  %python = load ptr, ptr %python.at
  %leads = icmp ne ptr %python, null
  %is.due = icmp sge i64 %beats, %period
  %ticks = and i1 %leads, %is.due
  br i1 %ticks, label %tick, label %resume
tick:
  store i64 0, ptr %beats.at
  %callable.at = {at(Launch.TICK)}
  %callable = load ptr, ptr %callable.at
  call void @PyEval_RestoreThread(ptr %python)
  %result = call ptr @PyObject_CallNoArgs(ptr %callable)
  call void @Py_DecRef(ptr %result)
  call ptr @PyEval_SaveThread()
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %stop, label %resume
resume:
  store i64 {_FUEL}, ptr %thread
  ret i1 false
stop:
  store atomic i64 1, ptr %cancelled.at monotonic, align 8
  ret i1 true
}}

define internal fastcc i64 @claim(ptr %launch, ptr %thread) #0 {{
  %chunk.at = {at(Launch.CHUNK)}
  %chunk = load i64, ptr %chunk.at
  %count.at = {at(Launch.COUNT)}
  %count = load i64, ptr %count.at
  %unclaimed.at = {at(Launch.UNCLAIMED)}
  %first = atomicrmw add ptr %unclaimed.at, i64 %chunk monotonic
  %left = sub i64 %count, %first
  %is.whole = icmp sge i64 %left, %chunk
  %is.past = icmp slt i64 %left, 0
  %partial = select i1 %is.past, i64 0, i64 %left
  %size = select i1 %is.whole, i64 %chunk, i64 %partial
  %end = add i64 %first, %size
  %end.at = {at(Thread.END)}
  store i64 %end, ptr %end.at
  ret i64 %first
}}

define internal fastcc void @assign(ptr %launch, ptr %thread, i64 %idle, ptr %members) #0 {{
entry:
  store {members} splat (i64 -1), ptr %members
  %next.at = {at(Thread.NEXT)}
  %end.at = {at(Thread.END)}
  %first = load i64, ptr %next.at
  br label %test
test:
  %waiting = phi i64 [%idle, %entry], [%rest, %give]
  %next = phi i64 [%first, %entry], [%following, %give]
  %is.served = icmp eq i64 %waiting, 0
  br i1 %is.served, label %done, label %take
take:
  %end = load i64, ptr %end.at
  %has.more = icmp slt i64 %next, %end
  br i1 %has.more, label %give, label %refill, !prof !1
refill:
  %claimed = call fastcc i64 @claim(ptr %launch, ptr %thread)
  %claimed.end = load i64, ptr %end.at
  %has.claimed = icmp slt i64 %claimed, %claimed.end
  br i1 %has.claimed, label %give, label %done
give:
  %member = phi i64 [%next, %take], [%claimed, %refill]
  %lane = call i64 @llvm.cttz.i64(i64 %waiting, i1 true)
  %member.at = getelementptr i64, ptr %members, i64 %lane
  store i64 %member, ptr %member.at
  %following = add i64 %member, 1
  %below = sub i64 %waiting, 1
  %rest = and i64 %waiting, %below
  br label %test
done:
  %unassigned = phi i64 [%next, %test], [%claimed, %refill]
  store i64 %unassigned, ptr %next.at
  ret void
}}
"""
