"""From a name or a path to a `Source`: its files, their tables, and one set of labelled rows."""
