"""How a member's solve ended."""

from enum import IntEnum


class Status(IntEnum):
    """How a member's solve ended. Negative codes are failures."""

    SUCCESS = 0
    """It reached the end of the span."""
    TERMINATED = 1
    """A terminal event stopped it."""
    MAX_STEPS = -1
    """It used up `max_steps`."""
    STEP_TOO_SMALL = -2
    """The tolerance could not be met by the least step, as at a blow-up or a pole."""
    NOT_FINITE = -3
    """The state, its derivative or an event's condition became NaN or infinite."""
    ZENO = -4
    """Events piled up at one time."""
    MODEL_ERROR = -5
    """The model raised, indexed out of range or looped without end."""
    NO_CONVERGENCE = -6
    """A fixed implicit step, or the initial state of a DAE, could not be solved for."""
    NOT_FINISHED = -7
    """The device's driver cut the kernel short."""
    UNSTABLE = -8
    """With `dt`, a mode that the model damps grew tenfold under the method."""
    CHATTERING = -9
    """The model switched back and forth in a way that no sliding motion resolves."""
