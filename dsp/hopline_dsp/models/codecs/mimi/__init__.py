"""Kyutai's Mimi as a stream: EnCodec's layers, with a transformer on each side. docs/mimi.md is the manual."""
