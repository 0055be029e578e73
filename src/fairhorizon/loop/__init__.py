"""The closed loop: a controller, a true plant and a clock."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["gym"])
