"""Tell LLVM how to treat the loops in the code that Numba has written."""

from typing import Any

from llvmlite import ir
from numba.core.controlflow import CFGraph


class Distinct(ir.MDValue):  # type: ignore[misc]
    """A metadata node that is equal only to itself."""

    def __init__(self, module: Any) -> None:
        super().__init__(module, (), name=str(len(module.metadata)))

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)

    __eq__, __hash__ = object.__eq__, object.__hash__


def innermost_loops(function: Any) -> list[tuple[Any, list[Any]]]:
    """The header and blocks of each finished loop that has no other inside it."""
    blocks, graph = {block.name: block for block in function.blocks}, CFGraph()
    for name in blocks:
        graph.add_node(name)
    for name, block in blocks.items():
        for target in block.terminator.operands if block.terminator else ():
            if isinstance(target, ir.Block):
                graph.add_edge(name, target.name)
    graph.set_entry_point(function.blocks[1].name)  # Numba joins up the entry block last
    graph.process()
    loops = graph.loops()
    inner = [loop for loop in loops.values() if len(loop.body & loops.keys()) == 1]
    return [(blocks[loop.header], [blocks[name] for name in loop.body]) for loop in inner]


def hint(header: Any, body: list[Any], *hints: list[Any]) -> None:
    """Attach hints to a loop, unless it has some."""
    module = header.module
    loop = Distinct(module)
    loop.operands = (loop, *map(module.add_metadata, hints))
    for block in body:
        if header in block.terminator.operands:
            block.terminator.metadata.setdefault("llvm.loop", loop)


# LLVM's own choice is up to four copies of each loop, for ever shorter remainders. On a few dozen
# particles, choosing among them costs more than they save, and they slow compilation.
LEAN = ["llvm.loop.interleave.count", ir.IntType(32)(2)], ["llvm.loop.unroll.runtime.disable"]


def keep_loops_lean(module: Any) -> None:
    for function in module.functions:
        for header, body in innermost_loops(function) if len(function.blocks) > 2 else ():
            hint(header, body, *LEAN)
