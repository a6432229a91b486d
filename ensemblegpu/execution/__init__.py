"""Running a job: batches, several devices, progress."""

from .progress import Progress
from .running import run
