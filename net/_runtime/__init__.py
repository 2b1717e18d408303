"""The runtime: plan once for a net, whatever its inputs' sizes, and execute the plan natively.

blob, store        values by name, the memory under them, and who is told when they change
coerce             names, nets and pairs, from the forms in which callers give them
workspace          a store, and the nets created over it
program            a net's private form: checked operators, and which of their outputs are needed
fusion             which chains of operators run as one
operation          one operator's IR and code
pieces             a segment's code for given types, with the values, views and copies between its pieces
known_values       small constant blobs, such as shapes, whose contents a plan relies on
appending          tensors that grow from run to run, and outputs that are fed back for that
deferral           gradients of the data, worked out only if they are read
hoisting           what follows from weights alone
control            If and While as pieces
ordering, tiling   updates moved up to their gradients, and runs of pieces fused into loops over tiles
overlap            which pieces can run at the same time
layout, placement  the pieces in order, with every value given a place
plan               a layout as one command buffer, and the binding of its sizes
planner            a segment's plans, and which sizes in them are symbols
segment            a plan, bound to blobs
runner             a program bound to a workspace: native segments, with host steps between them
scope              what a control-flow operator sees of a run
steps              a PlanDef's loops and threads
listing            the lowered IR of a net, as text
predictor          a pair of nets that many threads can call
"""

from netbrew.net._runtime.blob import Blob
from netbrew.net._runtime.coerce import as_net_def, as_pair, blob_name, net_name, refuse_swapped
from netbrew.net._runtime.listing import lowered_listing
from netbrew.net._runtime.net_names import UniqueNames, net_names
from netbrew.net._runtime.predictor import Predictor
from netbrew.net._runtime.runner import Runner
from netbrew.net._runtime.steps import run_plan
from netbrew.net._runtime.workspace import Workspace

__all__ = [
    "Blob",
    "Predictor",
    "Runner",
    "UniqueNames",
    "Workspace",
    "as_net_def",
    "as_pair",
    "blob_name",
    "lowered_listing",
    "net_name",
    "net_names",
    "refuse_swapped",
    "run_plan",
]
