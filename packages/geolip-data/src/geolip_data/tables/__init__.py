"""Tables from CSV, TSV, Excel, JSON Lines and Parquet. Importing any of this imports polars."""

from geolip_data.tables.formats import read_table
from geolip_data.tables.streaming import as_series
from geolip_data.tables.table import Table

__all__ = ["Table", "as_series", "read_table"]
