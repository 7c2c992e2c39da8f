"""What is known of each call, and where it is kept. docs/calls.md is the manual.

record, recorder     a call's record, and how it is made as the call goes on
store, recordings    the database and the audio, which need the `calls` extra
keeper               writes to both on threads of its own, so that no call waits
report               the same records for a folder of recordings, with no server
"""
