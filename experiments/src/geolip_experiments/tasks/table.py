"""Tables of numbers, categories and dates."""

from geolip_experiments.tasks._supervised import Supervised


class TableRows(Supervised):
    """Predicts one column of a table from the others."""

    kind = autotune_preset = "table"


TASK = TableRows
