"""What a call held, going by its audio and its pipeline's side outputs. docs/calls.md defines each measure.

None needs a clean reference, and all take constant memory. Counts are of hops of 10 ms.
"""
