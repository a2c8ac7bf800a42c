"""Certification during and after training with Stable-Baselines3. It needs the extra [sb3]."""

import lazy_loader

# __init__.pyi lists the names. They load on first use, because they import PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
