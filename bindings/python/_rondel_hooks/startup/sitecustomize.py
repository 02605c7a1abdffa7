"""Python runs this as it starts, in each process of `rondel run --take-over`."""
