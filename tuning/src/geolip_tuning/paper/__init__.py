"""The table for a paper: final models over their seeds, on test rows."""
