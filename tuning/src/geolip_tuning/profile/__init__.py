"""The size and shape of a sweep's data."""
