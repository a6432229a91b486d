"""Terminal events at the edge of the model's domain, which no step can cross."""

from __future__ import annotations

from ..member import Member
from ..spec import Spec
from .firing import Events


def fire_at_edge(spec: Spec, member: Member, events: Events) -> None:
    """Called in the kernel's `finish`, ahead of all else."""
