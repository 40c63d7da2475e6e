"""The networks and modules that policies and critics are made of."""
