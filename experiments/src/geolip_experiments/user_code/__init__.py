"""A user's own classes: copying their source into a config, and running that copy."""
