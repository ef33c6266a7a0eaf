"""No module imports itself by way of others, not even for its annotations."""

import graphlib

import grimp


def test_there_is_no_import_cycle():
    graph = grimp.build_graph("thinned", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # CycleError names a cycle
    assert order.index("thinned.model.training") < order.index("thinned.model.model")
