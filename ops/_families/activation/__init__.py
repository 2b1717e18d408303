"""The nonlinearities between layers."""
