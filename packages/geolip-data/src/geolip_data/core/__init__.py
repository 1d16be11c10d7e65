"""What every kind of data shares: splits, the layout of files, limits and errors."""

from geolip_data.core.ranks import spearman

__all__ = ["spearman"]
