"""The order in which a graph's operators run."""

from __future__ import annotations

from collections.abc import Iterator

from netbrew.transforms._graph.values import Node

_GAP = 1 << 28  # between the positions of neighbours, so that most insertions renumber nothing


class NodeList:
    """A linked list that keeps its nodes' positions rising, so that any two compare in constant time."""

    def __init__(self, end: Node) -> None:
        self.end = end
        """The sentinel that closes the ring."""
        end.position = _GAP
        self._count = 0

    def __iter__(self) -> Iterator[Node]:
        node = self.end
        while (node := node.next) is not self.end:
            yield node

    def __len__(self) -> int:
        return self._count

    def insert(self, node: Node, successor: Node) -> None:
        node.previous, node.next = successor.previous, successor
        node.previous.next = successor.previous = node
        self._count += 1
        self._number(node)

    def remove(self, node: Node) -> None:
        """Unlink the node. Its own links stay, so that a builder placed before it can find its way on."""
        node.previous.next, node.next.previous = node.next, node.previous
        node.is_removed = True
        self._count -= 1

    def sort(self) -> None:
        """Put each node after the producers of what it reads, and otherwise keep the order."""
        placed: dict[Node, None] = {}
        pending = list(self)[::-1]
        while pending:
            producers = {value.producer for value in pending[-1].reads if value.producer}
            if missing := [node for node in producers if node not in placed]:
                pending += sorted(missing, key=lambda node: -node.position)
            else:
                placed.setdefault(pending.pop())
        self.end.previous = self.end.next = self.end
        self._count = 0
        for node in placed:
            self.insert(node, self.end)

    def _number(self, node: Node) -> None:
        """Give a new node a position. Where there is no room, the next few nodes spread out."""
        end = self.end
        low = 0 if node.previous is end else node.previous.position
        if node.next is end:
            node.position, end.position = low + _GAP, low + 2 * _GAP
            return
        crowd, bound = [node], node.next
        while bound is not end and bound.position - low <= len(crowd) ** 2:
            crowd.append(bound)
            bound = bound.next
        if bound is end:
            end.position = low + (len(crowd) + 1) * _GAP
        step = (bound.position - low) // (len(crowd) + 1)
        for number, member in enumerate(crowd, 1):
            member.position = low + number * step
