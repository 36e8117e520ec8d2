"""Gives the graphs of every program in the shared corpus to Graphviz, an XML parser and TensorFlow.

Usage: python other_tools_read_graphs.py XLAKE SHARED_FOLDER
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

os.environ["NO_GCE_CHECK"] = "true"

from tensorflow.compiler.xla.service.hlo_pb2 import HloProto
from tensorflow.core.framework.graph_pb2 import GraphDef

SVG = "{http://www.w3.org/2000/svg}"
NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")


def run(*command, feed=None):
    done = subprocess.run(command, input=feed, check=True, capture_output=True)
    assert not done.stderr, (command, done.stderr)
    return done.stdout


def first_lines(svg, is_op):
    groups = ElementTree.fromstring(svg).iter(f"{SVG}g")
    return sorted(group.find(f".//{SVG}text").text for group in groups if is_op(group.get("class", "")))


def check_pictures(xlake, path):
    """Graphviz draws the same ops as xlake does."""
    for fusions in ["open", "closed"]:
        dot, svg = (run(xlake, "hlo", "graph", path, "--fusions", fusions, "--format", kind) for kind in ["dot", "svg"])
        theirs = first_lines(run("dot", "-Tsvg", feed=dot), lambda kind: kind in ["node", "cluster"])
        assert theirs and theirs == first_lines(svg, lambda kind: kind.startswith("op")), path
    return theirs


def check_graphdef(xlake, path, module):
    nodes = GraphDef.FromString(run(xlake, "hlo", "graph", path, "--format", "graphdef")).node
    ops = [op for computation in module.computations for op in computation.instructions]
    names = {node.name for node in nodes}
    assert len(names) == len(nodes) == len(ops) and all(map(NODE_NAME.fullmatch, names)), path
    assert all(name.removeprefix("^") in names for node in nodes for name in node.input), path

    def of_node(node):
        sizes = [axis.size for axis in node.attr["_output_shapes"].list.shape[0].dim] if is_array(node) else []
        return node.attr["opcode"].s.decode(), len(node.input), sizes

    def is_array(node):
        return node.attr["type"].s != b"TUPLE"

    expected = [
        (op.opcode, len(op.operand_ids) + len(op.called_computation_ids), list(op.shape.dimensions)) for op in ops
    ]
    assert sorted(map(of_node, nodes)) == sorted(expected), path
    fusions = [node for node in nodes if node.op.startswith("HloFusion")]
    assert all(node.input[-1].startswith(f"^{node.name}/") for node in fusions), path


def check_odd_name(xlake, path):
    program, name = HloProto.FromString(path.read_bytes()), 'a"\\N<b>&lt;{|}é\\'
    del program.hlo_module.computations[:-1]
    del program.hlo_module.computations[0].instructions[1:]
    program.hlo_module.computations[0].instructions[0].name = name
    path.write_bytes(program.SerializeToString())
    assert check_pictures(xlake, path) == [name]


def main(xlake, shared):
    with tempfile.TemporaryDirectory() as folder:
        run(xlake, "hlo", "extract", shared / "corpus", "-o", folder)
        paths = sorted(Path(folder).iterdir())
        for path in paths:
            check_pictures(xlake, path)
            check_graphdef(xlake, path, HloProto.FromString(path.read_bytes()).hlo_module)
        check_odd_name(xlake, next(path for path in paths if path.name.startswith("jit_train_step")))
    print(f"Graphviz and TensorFlow read the graphs of {len(paths)} programs")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
