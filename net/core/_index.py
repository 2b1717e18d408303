"""Which blobs a NetDef defines, kept cheap while users edit the NetDef behind the builder's back."""

from netbrew.proto import caffe2_pb2


class BlobIndex:
    """Remembers where each blob is written or declared.

    Protobuf tells nobody of an edit, and a handle outlives the `Proto()` call that gave it, so the index only holds
    hints. A hit is confirmed by looking at the place that it names, and operators appended, inserted or deleted show
    at the end of the list. Only a name edited into an existing operator takes a full scan to find. Adding an operator
    never pays for that scan: it may declare such a name as an input, and `settle` takes the declaration back.
    """

    def __init__(self, net: caffe2_pb2.NetDef, shared: bool = False) -> None:
        self._net = net
        self._shared = shared  # whether anyone else may hold the NetDef
        self._unconfirmed: set[str] = set()
        self.rescan()

    def hand_out(self) -> caffe2_pb2.NetDef:
        """The NetDef, for someone who may keep and edit it."""
        self._shared = True
        self.settle()
        return self._net

    def defines(self, name: str) -> bool:
        """Whether an operator writes `name` or the net declares it as an input."""
        if self.has_seen(name):
            return True
        if not self._shared:
            return False
        self.rescan()
        return self.has_seen(name)

    def has_seen(self, name: str) -> bool:
        """`defines` in constant time, which may miss a name that was edited into an existing operator."""
        self._catch_up()
        if name in self._writer:
            confirmed = name in self._net.op[self._writer[name]].output
        elif name in self._declared:
            confirmed = name == self._net.external_input[self._declared[name]]
        else:
            return False
        if not confirmed:
            self.rescan()
        return confirmed or self.has_seen(name)

    def declare_if_new(self, name: str, made_elsewhere: bool) -> None:
        """Make `name`, which an operator is about to read, an external input unless the net defines it."""
        if not self.has_seen(name):
            self._net.external_input.append(name)
            if self._shared and not made_elsewhere:
                self._unconfirmed.add(name)

    def declare(self, name: str) -> None:
        """Make `name` an external input, once."""
        self._catch_up()
        self._unconfirmed.discard(name)
        inputs = self._net.external_input
        if not ((self._shared or name in self._declared) and name in inputs):
            inputs.append(name)

    def settle(self) -> None:
        """Take back the inputs that `declare_if_new` declared though an operator writes them before they are read."""
        if not self._unconfirmed:
            return
        unread, self._unconfirmed = self._unconfirmed, set()
        written_first: set[str] = set()
        for op in self._net.op:
            unread.difference_update(op.input)
            written_first.update(unread.intersection(op.output))
        if written_first:
            self._net.external_input[:] = [name for name in self._net.external_input if name not in written_first]
            self.rescan()

    def rescan(self) -> None:
        """Drop all hints, so that the next question reads the whole net."""
        self._writer: dict[str, int] = {}
        self._declared: dict[str, int] = {}
        self._op_count = self._input_count = 0
        self._last_outputs: list[str] = []

    def _catch_up(self) -> None:
        operators, inputs = self._net.op, self._net.external_input
        shrunk = len(operators) < self._op_count or len(inputs) < self._input_count
        if shrunk or (self._op_count and operators[self._op_count - 1].output != self._last_outputs):
            self.rescan()
        for position in range(self._op_count, len(operators)):
            self._last_outputs = list(operators[position].output)
            self._writer.update(dict.fromkeys(self._last_outputs, position))
        for position in range(self._input_count, len(inputs)):
            self._declared[inputs[position]] = position
        self._op_count, self._input_count = len(operators), len(inputs)
