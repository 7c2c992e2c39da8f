"""The operator's file: its tables, their checks, the relays that they make, and noticing when it changes."""
