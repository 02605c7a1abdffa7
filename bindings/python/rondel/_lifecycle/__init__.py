"""Finding the peers, starting and stopping the engine, Ctrl-C, and the exit of a rank."""
