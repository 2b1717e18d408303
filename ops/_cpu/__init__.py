"""From Python functions to machine code, and the loop and the threads that call it."""
