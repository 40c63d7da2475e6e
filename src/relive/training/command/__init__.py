"""What ``relive train`` adds around an algorithm: its settings and its folder of results."""
