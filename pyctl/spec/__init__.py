"""The table of commands, errors and limits, and the module that is generated from it.

This package imports only the standard library, because it also runs while the wheel is built.
"""
