"""Between the public classes, which users may subclass, and the core's interfaces."""
