"""From data to a sweep: recognise the task, time the hardware, and plan the search."""
