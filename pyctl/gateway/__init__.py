"""The beanstalkd protocol, served from the queue.

`grammar`, `parser`, `replies`, `holdings`, `directory` and `actions` do no I/O.
"""
