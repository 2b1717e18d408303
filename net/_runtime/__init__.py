"""The runtime: plan once for a net, whatever its inputs' sizes, and execute the plan natively.

blob, store        values by name, the memory under them, and who is told when they change
given              the forms in which callers give names, nets and pairs
workspace          a store, and the nets created over it
program            a net's private form: checked operators, and which of their outputs are needed
fusion             which chains of operators run as one
operation          one operator's IR and code
pieces             a segment's code for given types, with the values, views and copies between its pieces
known_values       small constant blobs, such as shapes, whose contents a plan relies on
deferral           gradients of the data, worked out only if they are read
hoisting           what follows from weights alone
plan, placement    the pieces as one command buffer, with every value given a place
planner            a segment's plans, and which sizes in them are symbols
segment            a plan, bound to blobs
runner             a program bound to a workspace: native segments, with host steps between them
scope              what a control-flow operator sees of a run
steps              a PlanDef's loops and threads
listing            the lowered IR of a net, as text
predictor          a pair of nets that many threads can call
"""
