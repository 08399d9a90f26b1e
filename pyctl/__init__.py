"""A job queue that lives inside Redis."""
