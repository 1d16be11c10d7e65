"""Sequences of feature vectors, such as a frozen encoder's."""

from geolip_experiments.tasks._supervised import Supervised


class Sequences(Supervised):
    """Classifies or scores sequences of feature vectors."""

    kind = autotune_preset = "sequences"


TASK = Sequences
