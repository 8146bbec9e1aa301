"""The docs' commands and code blocks run, and print what the docs show."""

import re
import shlex
import shutil
import sys
from collections import defaultdict
from textwrap import dedent

import pandas as pd
import pytest
import typer

from kilofit.cli.main import app
from support.devices import require_board, train_penguin_model
from support.doc_fragments import find_fragment_runner
from support.native import run_command
from support.tools import EXAMPLES, ROOT, run_kilofit, run_python

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
# Blocks in these languages are complete, and run in page order. Blocks in any other language are
# fragments, except for plain text.
SCRIPT_LANGUAGES = ("python", "console", "sh")
TEXT_LANGUAGES = ("", "text")


def parse_blocks(page):
    """Return (language, code) of each fenced block."""
    blocks = re.findall(r"(?ms)^ *```([^\n]*)\n(.*?)^ *```", page.read_text("utf-8"))
    return [(language, dedent(code)) for language, code in blocks]


def parse_commands(page):
    """Return (arguments, expected output) of each Python block and kilofit or python command."""
    commands = []
    for language, code in parse_blocks(page):
        code = code.replace("\\\n", "")
        if language == "python":
            commands.append((["python", "-c", code], ""))
        elif language == "console":
            for entry in re.split(r"(?m)^\$ ", code)[1:]:
                line, _, output = entry.partition("\n")
                commands.append((shlex.split(line, comments=True), output))
        elif language == "sh":
            commands += [(shlex.split(line, comments=True), "") for line in code.splitlines()]
    return [command for command in commands if command[0][:1] in (["kilofit"], ["python"])]


def run_documented_command(arguments, directory):
    """Return its stdout. A command that needs a physical board only has its options parsed."""
    program, *arguments = arguments
    if program == "python":
        if arguments[0] != "-c":
            return run_command(sys.executable, *arguments, cwd=directory).decode()
        process = run_python(arguments[1], cwd=directory)
        assert process.returncode == 0, process.stderr
        return process.stdout
    if ">" in arguments:
        arguments = arguments[: arguments.index(">")]
    if "--port" in arguments or arguments[0] == "flash":
        COMMANDS[arguments[0]].make_context(arguments[0], arguments[1:])
        return ""
    if "--board" in arguments:
        require_board(arguments[arguments.index("--board") + 1])
    process = run_kilofit(*arguments, cwd=directory)
    assert process.returncode == 0, (arguments, process.stderr)
    return process.stdout


@pytest.mark.parametrize("page", list(filter(parse_commands, PAGES)), ids=lambda page: page.name)
def test_commands_print_documented_output(page, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    # The docs use model.json and data.csv as placeholders for the reader's own files.
    train_penguin_model()[0].save(tmp_path / "model.json")
    table = pd.read_csv(EXAMPLES / "penguins.csv")
    table[[*table.columns[1:], "species"]].to_csv(tmp_path / "data.csv", index=False)
    for arguments, expected_output in parse_commands(page):
        assert expected_output.strip() in run_documented_command(arguments, tmp_path)


@pytest.mark.parametrize(
    ("page", "language", "code"),
    [
        pytest.param(page, language, code, id=f"{page.name}-{index}-{language}")
        for page in PAGES
        for index, (language, code) in enumerate(parse_blocks(page))
        if language not in (*SCRIPT_LANGUAGES, *TEXT_LANGUAGES)
    ],
)
def test_fragment_runs_in_its_context(page, language, code, tmp_path):
    run_fragment = find_fragment_runner(page.name, language)
    assert run_fragment, f"FRAGMENT_RUNNERS has no entry for {language!r} blocks in {page.name}."
    run_fragment(code, page.name, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_text_blocks_contain_no_commands(page):
    for language, code in parse_blocks(page):
        if language in TEXT_LANGUAGES:
            assert not re.search(r"(?m)^(\$ )?kilofit \w", code), "Mark the block sh or console."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_readme_links_every_page():
    readme = README.read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_option_has_consistent_help():
    help_texts = defaultdict(set)
    for command in COMMANDS.values():
        for parameter in command.params:
            assert parameter.help, (command.name, parameter.name)
            if (option := max(parameter.opts, key=len)).startswith("--"):
                help_texts[option].add(parameter.help)
    # An output is a file or a directory, `record`'s label is a class, and `tune` takes many models.
    inconsistent = {option for option, texts in help_texts.items() if len(texts) > 1}
    assert inconsistent == {"--output", "--label", "--model"}
