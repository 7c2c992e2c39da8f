"""The ways in: they admit a call, and reach its upstream."""
