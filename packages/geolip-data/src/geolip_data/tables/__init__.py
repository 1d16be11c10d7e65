"""Tables from CSV, TSV, Excel, JSON Lines and Parquet."""

from geolip_data.tables.table import SUFFIXES, Table, read_table

__all__ = ["SUFFIXES", "Table", "read_table"]
