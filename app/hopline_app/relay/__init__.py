"""The relay stands between a telephone provider and an agent, and changes only the caller's audio.

websocket_entry, tcp_entry   admit a call and reach its upstream
switchboard, bridge, legs    carry it
cleaning, track, dialects    decide what becomes of each message, without I/O
"""

from hopline_app.relay.relays import Relays

__all__ = ["Relays"]
