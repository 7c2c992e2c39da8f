"""The relays' metrics. Each has the relay's name as a label."""

from prometheus_client import Counter

UNCLEANED = Counter("hopline_relay_uncleaned", "Relayed calls whose audio passed as it came", ["relay", "reason"])
