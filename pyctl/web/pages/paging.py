"""Lists that are paged by position."""

from typing import NamedTuple, TypeVar

from pyctl.web.visit import Visit

T = TypeVar("T")


class Window(NamedTuple):
    offset: int
    rows: int

    @classmethod
    def of(cls, visit: Visit, rows: int) -> "Window":
        return cls(visit.count("offset") or 0, rows)

    def cut(self, items: list[T]) -> list[T]:
        return items[self.offset : self.offset + self.rows]
