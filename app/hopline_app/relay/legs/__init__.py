"""The two connections of a relayed call: the near one from the provider, and the far one to the upstream."""
