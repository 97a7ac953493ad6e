"""Makes a chat template say which message each span of its text was printed for.

A mark goes at the top of each outermost loop's body, and after the loop. Marks print nothing, so
the text is the stock template's, and nothing that a message quotes can be taken for a boundary.
"""

from collections.abc import Callable
from typing import Any

from jinja2 import Environment, nodes, pass_context
from jinja2.runtime import Context

# With a space, so that no template can name it.
ON_MARK = "on mark"


def mark_turns(environment: Environment, tree: nodes.Template) -> None:
    """Add the marks to a parsed template.

    Its context then needs a function under `ON_MARK`, which gets each loop's item, and None after
    the loop.
    """
    environment.filters[ON_MARK] = _mark
    _add_marks(tree)


@pass_context
def _mark(context: Context, item: Any) -> None:
    on_mark: Callable[[Any], None] = context.parent[ON_MARK]
    on_mark(item)


def _add_marks(node: nodes.Node) -> None:
    """Mark the outermost loops below a node.

    Macros and captured blocks are passed over, because their text is printed later.
    """
    for name in ("body", "elif_", "else_"):
        statements = []
        for child in getattr(node, name, ()):
            statements.append(child)
            if isinstance(child, nodes.For) and isinstance(child.target, nodes.Name):
                child.body.insert(0, _statement(nodes.Name(child.target.name, "load"), child))
                statements.append(_statement(nodes.Const(None), child))
            elif isinstance(child, nodes.If | nodes.Scope):
                _add_marks(child)
        if statements:
            setattr(node, name, statements)


def _statement(item: nodes.Expr, loop: nodes.For) -> nodes.Node:
    """Make a mark: a statement that passes `item` to the context's function."""
    return nodes.ExprStmt(nodes.Filter(item, ON_MARK, [], [], None, None)).set_lineno(loop.lineno)
