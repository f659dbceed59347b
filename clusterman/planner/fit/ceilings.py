"""Finding the next bin that may have enough of one resource, without looking at those between."""

import math


class Ceilings:
    """For each position in a list of bins: the most that can be free there. It starts unlimited, and only falls."""

    def __init__(self) -> None:
        # A binary tree in a list. The second half holds the positions, and entry i is the larger of 2i and 2i + 1.
        self._tree: list[float] = [math.inf] * 2

    def lower(self, position: int, free: int) -> None:
        while position >= len(self._tree) // 2:
            self._double()
        tree = self._tree
        at = len(tree) // 2 + position
        most: float = free
        while at and tree[at] != most:
            tree[at] = most
            if tree[at ^ 1] > most:
                most = tree[at ^ 1]
            at >>= 1

    def first(self, start: int, amount: int) -> int:
        """The first position from `start` at which the amount may be free."""
        tree = self._tree
        size = len(tree) // 2
        if start >= size:
            return start
        at = size + start
        while tree[at] < amount:
            at += 1
            if not at & (at - 1):
                return size
            while not at & 1:
                at >>= 1
        while at < size:
            at = 2 * at + (tree[2 * at] < amount)
        return at - size

    def _double(self) -> None:
        size = len(self._tree) // 2
        tree = self._tree = [math.inf] * (2 * size) + self._tree[size:] + [math.inf] * size
        for at in reversed(range(1, 2 * size)):
            tree[at] = max(tree[2 * at], tree[2 * at + 1])
