"""Any inputs with any target. The tasks for images, sequences, tables and text are all this one."""

from geolip_experiments.tasks._supervised.task import Supervised

__all__ = ["Supervised"]
