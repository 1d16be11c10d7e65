"""Tables from CSV, TSV, Excel, JSON Lines and Parquet."""

from geolip_data.tables.table import NO_NUMBER, SUFFIXES, Table, as_cell, read_table

__all__ = ["NO_NUMBER", "SUFFIXES", "Table", "as_cell", "read_table"]
