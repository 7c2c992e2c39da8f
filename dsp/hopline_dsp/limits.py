"""The bounds that every stream and file must fit."""

MIN_RATE = 8000
MAX_RATE = 192000
MAX_CHANNELS = 16
MAX_CHAIN_PARTS = 8
