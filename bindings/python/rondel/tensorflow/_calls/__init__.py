"""How one call reaches the engine: as a custom op, or as a custom call under XLA."""
