"""Prefixing of a C file's private names, so that it can share a translation unit with any code.

Templates declare private names without a prefix. A private name becomes PREFIX__name. No model
name and no public name contains a double underscore, so two models' names never coincide.
"""

import re

_COMMENT_OR_LITERAL = (
    r"""/\*(?:[^*]++|\*(?!/))*+\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
)
_IDENTIFIER = r"\b[A-Za-z_]\w*"
_DIRECTIVE_OR_BRACE = re.compile(r"^[ \t]*#[ \t]*(\w+)(?:\\\n|[^\n])*|[{}]", re.MULTILINE)
# The last alternative is what gets renamed. The others are skipped, or set its context.
_TOKEN = re.compile(
    rf"""(?=[^\s\d,;()])  # Rejects most positions in a table before any alternative is tried.
    (?: {_COMMENT_OR_LITERAL}
    | \#[ \t]*include[^\n]*
    | \[\w+\](?=\s*")  # The name of an asm operand, which the asm string refers to.
    | (?P<record>\b(?:struct|union)\b(?=[\w\s]*\{{))
    | [{{}}]
    | (?P<access>\.|->)?(?P<identifier>{_IDENTIFIER})
    )""",
    re.DOTALL | re.VERBOSE,
)
_MEMBER_DECLARATOR_END = re.compile(r"\s*(?:[\[;,:]|\)\s*\()")


def prefix_private_names(source: str, header: str, name: str) -> str:
    """Return `source` with a prefix on each macro and file-scope name that `header` lacks.

    `name` is the model's name. The private macros are undefined at the end of the result. A local
    variable that shadows a private name is renamed too. Struct members, comments and string
    literals are unchanged, so inline assembly cannot refer to a private symbol by name.
    """
    code = _strip_comments_and_literals(source)
    public_names = {
        identifier
        for identifier in re.findall(_IDENTIFIER, _strip_comments_and_literals(header))
        if identifier.startswith((f"{name}_", f"{name.upper()}_"))
    }
    macros = set(re.findall(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", code, re.MULTILINE))
    new_names = {
        old_name: old_name
        if "__" in old_name
        else f"{name.upper() if old_name.isupper() else name}__{old_name}"
        for old_name in (macros | _find_file_scope_names(code, macros)) - public_names
    }
    undefinitions = "".join(f"#undef {new_names[m]}\n" for m in sorted(macros - public_names))
    renamed = _realign_comments(source, _rename_identifiers(source, new_names, macros))
    return f"{renamed.rstrip()}\n\n{undefinitions}"


def _strip_comments_and_literals(source: str) -> str:
    return re.sub(_COMMENT_OR_LITERAL, " ", source, flags=re.DOTALL)


def _extract_file_scope(code: str) -> str:
    """Return `code` without directives, and with "@" for each pair of braces but an enum's."""
    parts, position, depth, conditional_depths = [], 0, 0, []
    for match in _DIRECTIVE_OR_BRACE.finditer(code):
        text = code[position : match.start()]
        position = match.end()
        if depth == 0 or (depth == 1 and parts[-1] != "@"):
            parts.append(text)
        match match[1] or match[0]:
            case "if" | "ifdef" | "ifndef":
                conditional_depths.append(depth)
            case "elif" | "else":
                # Each branch of a conditional may open the same block.
                depth = conditional_depths[-1]
            case "endif":
                conditional_depths.pop()
            case "{":
                if depth == 0:
                    parts.append("{" if re.search(r"\benum\b[\w\s]*$", text) else "@")
                depth += 1
            case "}":
                depth -= 1
                if depth == 0 and parts[-1] != "@":
                    parts.append(",}")
    return "".join(parts) + code[position:]


def _find_file_scope_names(code: str, macros: set[str]) -> set[str]:
    """Return the functions, variables, types, tags and enumerators that `code` declares."""
    text = _extract_file_scope(code)
    # Remove the parentheses of a declarator such as (*callback)(void).
    text = re.sub(r"\(\s*\**\s*(\w+)\s*\)(?=\s*[(\[])", r" \1", text)
    # Reduce each parameter list, attribute and array size to "$", from the innermost outwards.
    replacement_count = 1
    while replacement_count:
        text, replacement_count = re.subn(r"\([^()]*\)|\[[^\[\]]*\]", "$", text)
    # Remove macros and compiler keywords with their arguments, and then initializers.
    text = re.sub(
        rf"({_IDENTIFIER})\$?", lambda m: " " if m[1] in macros or m[1][0] == "_" else m[0], text
    )
    text = re.sub(r"=[^,;]*", "", text)
    declarators = re.findall(rf"({_IDENTIFIER})\s*[$;,]", text)
    return {*declarators, *re.findall(r"\b(?:struct|union|enum)\s+(\w+)\s*[@{]", text)}


def _rename_identifiers(source: str, new_names: dict[str, str], macros: set[str]) -> str:
    # For each open brace, whether it starts the members of a struct or union.
    is_record_stack, is_record_next = [False], False

    def rename_token(match: re.Match[str]) -> str:
        nonlocal is_record_next
        identifier = match["identifier"]
        if identifier in new_names:
            is_member = match["access"] or (
                is_record_stack[-1] and _MEMBER_DECLARATOR_END.match(source, match.end())
            )
            if identifier in macros or not is_member:
                return (match["access"] or "") + new_names[identifier]
        elif match["record"]:
            is_record_next = True
        elif match[0] == "{":
            is_record_stack.append(is_record_next)
            is_record_next = False
        elif match[0] == "}" and len(is_record_stack) > 1:
            is_record_stack.pop()
        return match[0]

    return _TOKEN.sub(rename_token, source)


def _realign_comments(source: str, renamed: str) -> str:
    """Return `renamed` with its padded trailing comments as near as possible to their columns."""
    lines = []
    for old_line, line in zip(source.split("\n"), renamed.split("\n"), strict=True):
        code, separator, comment = line.partition("  /* ")
        if separator and code.strip():
            width = len(code) + 1 - (len(line) - len(old_line))
            line = f"{code.rstrip().ljust(width)} /* {comment}"
        lines.append(line)
    return "\n".join(lines)
