"""What a worker was asked to do, and the app that it runs."""

import sys
from importlib import import_module
from pathlib import Path

import msgspec

from pyctl.core.errors import Error
from pyctl.core.url import Url
from pyctl.tasks.app import App


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `pyctl worker`. `url` and `name` are None to keep the app's."""

    target: str
    url: Url | None
    name: str | None
    tubes: tuple[str, ...]
    processes: int
    concurrency: int
    timeout: float | None
    grace: float
    ttl: float
    prefix: str
    burst: bool
    log_level: str
    as_json: bool


def load_app(settings: Settings) -> App:
    module_name, _, attribute = settings.target.partition(":")
    attribute = attribute or "app"
    if module_name.endswith(".py") or "/" in module_name:
        raise Error(f"Name the app as module:attribute, such as tasks:app, not {settings.target}.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    app = getattr(import_module(module_name), attribute, None)
    if not isinstance(app, App):
        raise Error(f"The module {module_name} has no pyctl.App named {attribute}.")
    if settings.url or settings.name:
        app.use(settings.url or app.client.url, settings.name)
    return app
