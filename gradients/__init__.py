"""Gradient rules and their registry. Nothing here knows the tape engine."""

from gradients import rules as _rules  # noqa: F401 - fills the default registry
from gradients.operation import ForwardOperation
from gradients.registry import GradientRegistry, default_registry

__all__ = ["ForwardOperation", "GradientRegistry", "default_registry"]
