"""The order in which an engine runs the inputs of concurrent requests."""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable


class FairQueue[T]:
    """Groups items by key, and alternates between new groups and the groups that it has served.

    New groups are served in FIFO order, and the others in round-robin order. Each kind receives at
    least half of the turns, so a large group and a stream of single items cannot starve each other.
    """

    def __init__(self) -> None:
        self._new_groups: OrderedDict[Hashable, deque[T]] = OrderedDict()
        self._served_groups: OrderedDict[Hashable, deque[T]] = OrderedDict()
        self._search_order = (self._new_groups, self._served_groups)
        self._item_count = 0

    def __len__(self) -> int:
        return self._item_count

    def append(self, key: Hashable, item: T) -> None:
        items = self._served_groups.get(key) or self._new_groups.setdefault(key, deque())
        items.append(item)
        self._item_count += 1

    def pop(self, predicate: Callable[[T], bool]) -> T | None:
        """Remove and return the next item that satisfies `predicate`, or None if there is none."""
        for groups in self._search_order:
            for key, items in groups.items():
                for index, item in enumerate(items):
                    if predicate(item):
                        del items[index]
                        self._item_count -= 1
                        self._end_turn(groups, key)
                        return item
        return None

    def _end_turn(self, groups: OrderedDict[Hashable, deque[T]], key: Hashable) -> None:
        if items := groups.pop(key):
            self._served_groups[key] = items
        if groups is self._search_order[0]:
            self._search_order = self._search_order[::-1]
