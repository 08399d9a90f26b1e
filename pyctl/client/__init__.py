"""Drivers that carry the plans of `pyctl.core` over the network."""
