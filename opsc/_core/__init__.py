"""How an operator is described, and all that follows from a description."""
