"""Rewrite viper code that the compilers of MicroPython 1.26 and 1.27 translate incorrectly.

For Thumb and RV32, they scale the index of a ptr16 or ptr32 access in its own register, which
corrupts a local variable that is kept there. `index + 0` is computed in a temporary register.
"""

import ast
from collections.abc import Iterator

# Viper keeps this many locals in registers: the parameters, then the first that are assigned.
REGISTER_LOCAL_COUNT = 3


def protect_index_registers(source: str) -> str:
    """Return `source` with `+ 0` after each index that those compilers would overwrite."""
    # The offsets of a node count UTF-8 bytes.
    lines = source.encode().split(b"\n")
    for function in ast.walk(ast.parse(source)):
        if isinstance(function, ast.FunctionDef) and _is_viper(function):
            ends = [
                (index.end_lineno or 0, index.end_col_offset) for index in _find_indices(function)
            ]
            for line_number, column in sorted(ends, reverse=True):
                line = lines[line_number - 1]
                lines[line_number - 1] = line[:column] + b" + 0" + line[column:]
    return b"\n".join(lines).decode()


def _is_viper(function: ast.FunctionDef) -> bool:
    return "micropython.viper" in map(ast.unparse, function.decorator_list)


def _find_indices(function: ast.FunctionDef) -> Iterator[ast.expr]:
    """Yield each index of a wide pointer that is a local variable in a register."""
    nodes, register_locals = list(ast.walk(function)), _list_locals(function)[:REGISTER_LOCAL_COUNT]
    # Any other pointer might be an alias or a parameter, so only byte pointers are exempt.
    byte_pointers = {
        ast.unparse(node.targets[0])
        for node in nodes
        if isinstance(node, ast.Assign) and ast.unparse(node.value).startswith("ptr8(")
    }
    for node in nodes:
        if isinstance(node, ast.Subscript) and ast.unparse(node.value) not in byte_pointers:
            match node.slice:
                case ast.Name(name) | ast.Call(ast.Name("int" | "uint"), [ast.Name(name)]):
                    if name in register_locals:
                        yield node.slice


def _list_locals(function: ast.FunctionDef) -> list[str]:
    """Return the local variables, in the order in which viper numbers them."""
    nodes = list(ast.walk(function))
    global_names = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    assignments = sorted(
        (node.lineno, node.col_offset, node.id)
        for node in nodes
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    names = [parameter.arg for parameter in function.args.args]
    names += [name for _, _, name in assignments if name not in global_names]
    return list(dict.fromkeys(names))
