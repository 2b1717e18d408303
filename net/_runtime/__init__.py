"""The runtime: plan once for a net and its input shapes, then walk the plan natively.

blob, workspace    who owns memory
program            a net's private form: checked operators, and which of their outputs are needed
operation          one operator's lowerings, and what it derives from steady weights
plan, placement    a run of operators as a table of steps, with every value given a place
runner             a program bound to a workspace: native stretches, with host steps between them
predictor          a pair of nets that many threads can call
"""
