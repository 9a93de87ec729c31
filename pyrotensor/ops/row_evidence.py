"""The product of all messages to each row of a table, at a cost that follows the rows touched."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pyrotensor.ops.gaussian import Message


class Page(NamedTuple):
    """For some rows: a message, the step at which the row started, and the clock when it was written.

    A row that was never written has the clock minus infinity.
    """

    precision: Tensor
    shift: Tensor
    start: Tensor
    written: Tensor

    @classmethod
    def blank(cls, rows: int, d: int, like: Tensor) -> "Page":
        zeros = like.new_zeros
        return cls(zeros(rows, d, d), zeros(rows, d), zeros(rows, d), like.new_full((rows,), -math.inf))

    @classmethod
    def of(cls, message: Message, clock: float) -> "Page":
        """Rows that hold `message`, and had no start."""
        return cls.blank(len(message.shift), message.shift.shape[1], message.shift).holding(message, clock)

    def at(self, clock: float) -> Message:
        """The messages, each to the power exp(-(the time since it was written))."""
        message = Message(self.precision, self.shift)
        return message * (self.written - clock).exp() if clock else message

    def holding(self, message: Message, clock: float) -> "Page":
        return Page(message.precision, message.shift, self.start, torch.full_like(self.written, clock))

    def take(self, rows: Tensor) -> "Page":
        return Page(*(part.index_select(0, rows) for part in self))


class RowEvidence:
    """A `page` that is changed in place, has room to grow, and can go back to its last `mark`."""

    def __init__(self, page: Page) -> None:
        self._room = self.page = page
        self._changed = torch.zeros_like(page.written, dtype=torch.bool)
        self._undo: list[tuple[Tensor, Page]] = []
        self._marked = len(page.written)

    def resize(self, rows: int) -> None:
        """Doubling the room keeps the cost of a new row constant, on average."""
        room, d = self._room.shift.shape
        if room < rows:
            blank = Page.blank(max(rows - room, room), d, self._room.shift)
            self._room = Page(*map(torch.cat, zip(self._room, blank, strict=True)))
            self._changed = torch.cat([self._changed, self._changed.new_zeros(len(blank.written))])
        self.page = Page(*(part[:rows] for part in self._room))

    def write(self, rows: Tensor, page: Page) -> None:
        first = rows[~self._changed[rows]]
        self._undo.append((first, self._room.take(first)))
        self._changed[first] = True
        self._put(rows, page)

    def mark(self) -> None:
        for rows, _ in self._undo:
            self._changed[rows] = False
        self._undo, self._marked = [], len(self.page.written)

    def go_back(self) -> None:
        for rows, page in self._undo:
            self._put(rows, page)
        self.resize(self._marked)
        self.mark()

    def _put(self, rows: Tensor, page: Page) -> None:
        for part, new in zip(self._room, page, strict=True):
            part.index_copy_(0, rows, new)
