"""Running a job: batches, several devices, progress."""

from .dispatch import run
from .progress import Progress
