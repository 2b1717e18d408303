"""Applying transforms: patterns, rules, passes, pipelines, their reports, and plug-ins."""

from netbrew.transforms._rewriting.context import PassContext
from netbrew.transforms._rewriting.plugins import find_pass, pass_names
from netbrew.transforms._rewriting.report import Miss, Report, Skip
from netbrew.transforms._rewriting.rules import Rule, rewrite
from netbrew.transforms._rewriting.transform import Pass, Pipeline, Transform, as_transform, graph_pass, is_trusted

__all__ = [
    "Miss",
    "Pass",
    "PassContext",
    "Pipeline",
    "Report",
    "Rule",
    "Skip",
    "Transform",
    "as_transform",
    "find_pass",
    "graph_pass",
    "is_trusted",
    "pass_names",
    "rewrite",
]
