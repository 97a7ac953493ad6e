from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports within functions count too. The error that `prepare` raises lists the circle."""
    graph = grimp.build_graph("cuvee", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "cuvee.web.app" in imports["cuvee.web.plugin"]
    TopologicalSorter(imports).prepare()
