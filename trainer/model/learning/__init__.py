"""Learning after training: the state that a device keeps, and its reference arithmetic."""
