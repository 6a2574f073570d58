"""An import-linter contract that its wildcards cannot express. pyproject.toml turns it on."""

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    """Only its own package imports a module that has an underscore at the start of any part."""

    def check(self, graph, verbose):
        trespasses = [
            f"{importer} -> {module}"
            for module in sorted(graph.modules)
            if "._" in module
            for importer in sorted(graph.find_modules_that_directly_import(module))
            if importer.partition(".")[0] != module.partition(".")[0]
        ]
        return ContractCheck(kept=not trespasses, metadata={"trespasses": trespasses})

    def render_broken_contract(self, check):
        for trespass in check.metadata["trespasses"]:
            output.print_error(trespass)
        output.print_error("Import a public name, or move what is shared into hosts/common.")
