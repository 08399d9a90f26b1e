"""Moves the jobs of a live beanstalkd into the queue."""
