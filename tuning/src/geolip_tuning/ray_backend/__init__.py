"""Running trials on Ray. Nothing else in the lab imports it."""
