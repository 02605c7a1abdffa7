"""The reduction of gradients and the check of weights, which tapes and optimizers share."""
