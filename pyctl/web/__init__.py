"""The dashboard and its metrics, as an ASGI app. docs/dashboard.md is the guide."""

from pyctl.web.app import Dashboard

__all__ = ["Dashboard"]
