"""Takes the agent's own voice out of the caller's audio. docs/echo.md describes the three steps.

hearing      what both signals are reduced to
delay        1. where in the reference the echo comes from
linear       2. subtracting what a filter can predict of it
suppressor   3. turning down what is left
canceller    the three as a stage

Each works on one hop of 10 ms, for all rows at once.
"""
