"""Reads what a class's `forward` computes from its source, as formulas with no variables but its input, `x`."""

import ast
import copy
import inspect
import re
import textwrap
from functools import lru_cache
from typing import Any, NamedTuple

# Decorators that leave the formula as it is, each by its package and the name of its wrapper.
_RENAMES_A_KEYWORD = "transformers", "wrapped_func"
_HARMLESS = (
    _RENAMES_A_KEYWORD,
    ("transformers", "forward_with_checkpointing"),  # It acts only when gradients are on.
    ("kernels", "new_forward"),  # It chooses the rotary embedding's kernel.
)


class Reading(NamedTuple):
    function: ast.FunctionDef
    parameters: list[inspect.Parameter]  # After `self`.
    old_keywords: list[str]  # What a decorator renames.
    statements: list[str]  # What is left once each variable is replaced by its formula.

    def match(self, *templates: str) -> dict[str, str] | None:
        """Whether it is only one of these formulas. Each {name} in them stands for an attribute, or some keywords."""
        if len(self.statements) != 1:
            return None
        matches = (re.fullmatch("return " + _pattern(template), self.statements[0]) for template in templates)
        return next((found.groupdict() for found in matches if found), None)


@lru_cache(maxsize=512)
def read_forward(owner: Any) -> Reading | None:
    """None if it has no source, or a decorator that may change what it does."""
    function, old_keywords = owner.forward, []
    while inspect.isfunction(function) and hasattr(function, "__wrapped__"):
        wrapper = function.__globals__.get("__name__", "").partition(".")[0], function.__code__.co_name
        if wrapper not in _HARMLESS:
            return None
        if wrapper == _RENAMES_A_KEYWORD:
            old_keywords.append(inspect.getclosurevars(function).nonlocals.get("old_name", ""))
        function = function.__wrapped__
    if not inspect.isfunction(function):
        return None
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, SyntaxError):
        return None
    parameters = list(inspect.signature(function).parameters.values())
    if not isinstance(tree, ast.FunctionDef) or len(parameters) < 2 or parameters[0].name != "self":
        return None
    if parameters[1].kind != inspect.Parameter.POSITIONAL_OR_KEYWORD or "x" in (each.name for each in parameters[2:]):
        return None
    statements = _Inliner(parameters[1].name).statements(tree.body[ast.get_docstring(tree) is not None :])
    return Reading(tree, parameters[1:], old_keywords, statements)


def _pattern(template: str) -> str:
    seen: set[str] = set()

    def group(found: re.Match[str]) -> str:
        name, is_new = found[1], found[1] not in seen
        seen.add(name)
        if not is_new:
            return f"(?P={name})"
        return rf"(?P<{name}>[\w=, *]+)" if name == "keywords" else rf"(?P<{name}>\w+)"

    return re.sub(r"\\\{(\w+)\\\}", group, re.escape(template))


class _Inliner(ast.NodeTransformer):
    _MOST_NODES = 500  # A formula may double with each statement, so a long one becomes a statement itself.

    def __init__(self, input_name: str) -> None:
        self.formulas: dict[str, ast.expr] = {input_name: ast.Name("x")}
        self.sources: dict[str, ast.expr] = {}  # The right side that gave each variable.
        self.unused: list[ast.expr] = []  # It may still have an effect.

    def statements(self, body: list[ast.stmt]) -> list[str]:
        kept: list[ast.AST] = []
        for statement in copy.deepcopy(body):
            names = _assigned_names(statement)
            if names is None or not isinstance(statement, ast.Assign):
                kept.append(self.visit(statement))
                continue
            value, is_tuple = self.visit(statement.value), isinstance(statement.targets[0], ast.Tuple)
            if sum(1 for _ in ast.walk(value)) > self._MOST_NODES:
                kept.append(value)
                value = ast.Name("earlier")
            else:
                self.unused.append(value)
            for index, name in enumerate(names):
                self.formulas[name] = ast.Subscript(value, ast.Constant(index)) if is_tuple else value
                self.sources[name] = value
        return [ast.unparse(node) for node in (*self.unused, *kept)]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            # It is set in a branch or a loop. What it held still shows, so that no match can overlook that.
            return ast.Tuple([self.formulas.get(node.id, node), ast.Name("changed")])
        self.unused = [value for value in self.unused if value is not self.sources.get(node.id)]
        return self.formulas.get(node.id, node)


def _assigned_names(statement: ast.stmt) -> list[str] | None:
    """Of `a = ...` or `a, b = ...`."""
    if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
        return None
    target = statement.targets[0]
    targets = target.elts if isinstance(target, ast.Tuple) else [target]
    names = [each.id for each in targets if isinstance(each, ast.Name)]
    return names if len(names) == len(targets) else None
