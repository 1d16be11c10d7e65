"""Tables from CSV, TSV, Excel, JSON Lines and Parquet."""

from geolip_data.tables.table import SUFFIXES, Table, as_cell, read_table

__all__ = ["SUFFIXES", "Table", "as_cell", "read_table"]
