"""The runtime: plan once for a net and its input shapes, then walk the plan natively.

blob, store        values by name, and the memory under them
given              the forms in which callers give names, nets and pairs
workspace          a store, and the nets created over it
program            a net's private form: checked operators, and which of their outputs are needed
fusion             which chains of operators run as one
operation          one operator's lowerings, and what it derives from steady weights
plan, placement    a run of operators as a table of steps, with every value given a place
planner            the plans for the shapes seen lately
runner             a program bound to a workspace: native stretches, with host steps between them
scope              what a control-flow operator sees of a run
steps              a PlanDef's loops and threads
predictor          a pair of nets that many threads can call
"""
