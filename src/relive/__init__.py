"""Relive: experience replay for PyTorch reinforcement learning.

The public names are those in `__init__.pyi`. Each is imported when first used, so that the
command line starts at once and a buffer does not load Gymnasium.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# The modules are not for `import *`.
__all__ = [name for name in __all__ if name not in ("fields", "sb3", "training")]
