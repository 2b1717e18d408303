"""The rules, a family of operators to a file. Importing a file enters its rules in the table."""

import importlib
import pkgutil

from netbrew.net.onnx._export.rules import RULES

__all__ = ["RULES"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
