"""Tables from CSV, TSV, JSON Lines and Parquet."""

from geolip_data.tables.table import SUFFIXES, column_names, read_table, read_text

__all__ = ["SUFFIXES", "column_names", "read_table", "read_text"]
