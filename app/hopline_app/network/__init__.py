"""What the ways in share of HTTP and WebSockets."""
