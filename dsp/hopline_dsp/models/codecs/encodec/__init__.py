"""Meta's EnCodec as a stream, and its `.ecdc` files. docs/encodec.md is the manual."""
