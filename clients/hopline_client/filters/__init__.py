"""What the adapters for voice agents share: filters that return as much audio as they take, at a fixed delay."""
