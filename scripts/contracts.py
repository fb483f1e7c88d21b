"""A kind of import contract, for what no import shows: names that only one package may use."""

import ast
from pathlib import Path

from importlinter import Contract, ContractCheck, fields, output


class ReservedNames(Contract):
    """No module outside `owner` may import, call or look up any of the `names`."""

    owner = fields.StringField()
    names = fields.SetField(subfield=fields.StringField())

    def check(self, graph, verbose):
        owner = Path(*self.owner.split("."))
        uses = [
            f"{path}:{node.lineno} names {name}"
            for path in sorted(Path(owner.parts[0]).rglob("*.py"))
            if not path.is_relative_to(owner)
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            for name in _names_in(node) & self.names
        ]
        return ContractCheck(kept=not uses, metadata={"uses": uses})

    def render_broken_contract(self, check):
        for use in check.metadata["uses"]:
            output.print_error(use, bold=False)


def _names_in(node):
    """Give the names that one node uses. A text counts, as `getattr` takes one."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return {name}
        case ast.alias(name=dotted) | ast.ImportFrom(module=str(dotted)):
            return set(dotted.split("."))
    return set()
