"""What all requests share."""

from dataclasses import dataclass, field

from pyctl.admin import Admin
from pyctl.web.operations import Operations
from pyctl.web.searches import Searches


@dataclass
class Site:
    admin: Admin
    read_only: bool
    has_login: bool
    searches: Searches = field(default_factory=Searches)

    def __post_init__(self) -> None:
        self.operations = Operations(on_change=self.searches.forget)

    def close(self) -> int:
        self.searches.forget()
        interrupted = self.operations.close()
        self.admin.close()
        return interrupted
