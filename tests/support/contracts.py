"""A contract for import-linter, whose own contracts see an external package only as a whole."""

import ast
from importlib.util import find_spec
from pathlib import Path

from importlinter import Contract, ContractCheck, fields, output


def internal_imports(source, package, public):
    """The lines that import something of `package` from outside its `public` modules."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (f"{prefix}{alias.name}." for alias in node.names):
                if name.startswith(f"{package}.") and not name.startswith(
                    tuple(f"{each}." for each in public)
                ):
                    yield node.lineno


class PublicInterface(Contract):
    package = fields.StringField()
    public_modules = fields.ListField(subfield=fields.StringField())
    exempt = fields.StringField()

    def check(self, graph, verbose):
        importers = graph.find_modules_that_directly_import(self.package)
        files = [Path(find_spec(name).origin) for name in importers if not name.startswith(self.exempt)]
        found = [
            f"{file}:{line}"
            for file in sorted([*files, *Path("dags").glob("*.py")])
            for line in internal_imports(file.read_text(), self.package, self.public_modules)
        ]
        return ContractCheck(kept=not found, metadata={"places": found})

    def render_broken_contract(self, check):
        for place in check.metadata["places"]:
            output.print_error(f"{place} imports an internal of {self.package}. Move that to {self.exempt}.")
