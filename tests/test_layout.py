"""Two rules of the tree's layout that the build cannot enforce, checked by reading the sources."""

import re
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ["compiler", "runtime", "app", "cli", "device", "python"]
ENGINES = sorted(folder.name for folder in (ROOT / "runtime/engines").iterdir() if folder.is_dir())
# The registries list the engines, and the schema has a table for each.
MAY_NAME_ENGINES = re.compile(r"\w+/engines/registry\.cc|runtime/package/schema\.(cc|h)")

OP_NAMES = {schema.name for schema in onnx.defs.get_all_schemas()} | {"EPContext"}
OP_NAMES |= set(re.findall(r"^HEXANE_OP\((\w+)", (ROOT / "compiler/ir/ops.inc").read_text(), re.MULTILINE))
OP_NAMES.remove("Shape")  # It also heads a column.
# A package records only the names of ops, and this table gives their traits. Its look-up counts, and its rows do not.
TRAITS_BY_NAME = "runtime/package/node_traits.cc"
MOST_LINES_THAT_COMPARE_OP_NAMES = 10

STRING = r'"(?:\\.|[^"\\\n])*"'
# Literals come first, since they may hold what looks like a comment.
LITERAL_OR_COMMENT = re.compile(
    rf"""(R"(\w*)\(.*?\)\2"|{STRING}|'(?:\\.|[^'\\])')|//[^\n]*|/\*.*?\*/""",
    re.DOTALL,
)


def without_comments(text):
    return LITERAL_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)


@pytest.fixture(scope="module")
def lines():
    """Each line of C++, as its file, its number and its code."""
    files = [file for folder in FOLDERS for file in (ROOT / folder).rglob("*") if file.suffix in (".cc", ".h", ".inc")]
    assert len(files) > 100
    return [
        (file.relative_to(ROOT).as_posix(), number, code.strip())
        for file in sorted(files)
        for number, code in enumerate(without_comments(file.read_text(encoding="utf-8")).split("\n"), 1)
        if code.strip()
    ]


def listing(lines):
    return "".join(f"\n{file}:{number}: {code}" for file, number, code in lines)


def spells_an_op(code):
    return any(literal[1:-1].rpartition(".")[2] in OP_NAMES for literal in re.findall(STRING, code))


def compares_a_type(code):
    """Element types are enums, so only text can be compared in these ways."""
    name = r"(?:\btype(?:\(\))?|\bonnx_type\([^()]*\))"
    forms = [
        rf'{name} [=!]= "[A-Z]',
        rf'"[A-Z]\w*" [=!]= [\w.>*-]*{name}',
        rf"{name}\.(?:starts_with|ends_with|contains|find|compare|substr)\([^']",
        rf"\b(?:contains|count|find|at)\((?:\w*node\w*(?:\.|->))?{name}\)",
        r"\b(?:count|find|contains)\(.*&(?:\w+::)?NodeT?::type\b",
        r"\bnode(?:\.|->)type(?:\(\))? [=!]= ",
    ]
    return "type" in code and any(re.search(form, code) for form in forms)


def names_engine(engine, code):
    """A help text or a message may mention an engine; option_text makes one."""
    if engine not in code.lower():
        return False
    forms = [
        rf"\b{engine}::|\bnamespace [\w:]*\b{engine}\b",
        rf"#include .*\bengines/{engine}/",
        rf"{engine.title()}(?:Program|Step)",
        rf'[=!]= "{engine}"|"{engine}" [=!]=',
        rf'[Ee]ngine.*(?<!= )"{engine}"',
    ]
    return any(re.search(form, re.sub(r"option_text\([^()]*\)", "", code)) for form in forms)


def test_few_lines_compare_the_name_of_an_op(lines):
    """Any line that spells one is taken to compare it."""
    found = [
        (file, number, code)
        for file, number, code in lines
        if not file.startswith("compiler/import/")
        and (compares_a_type(code) or (spells_an_op(code) and file != TRAITS_BY_NAME))
    ]
    assert len(found) <= MOST_LINES_THAT_COMPARE_OP_NAMES, "use the node's op or a trait:" + listing(found)


@pytest.mark.parametrize("engine", ENGINES)
def test_only_an_engines_own_code_names_it(engine, lines):
    found = [
        (file, number, code)
        for file, number, code in lines
        if names_engine(engine, code) and f"/engines/{engine}/" not in file and not MAY_NAME_ENGINES.fullmatch(file)
    ]
    assert not found, "ask the engine through its interface:" + listing(found)


def test_the_checks_see_each_form():
    for code in ['node.type() == "Foo"', '"Foo" != next->type', 'type.ends_with("Pool")', "kPools.contains(node.type)"]:
        assert compares_a_type(code), code
    assert spells_an_op('{"com.microsoft.Gelu", 1}') and not spells_an_op('fail("a Conv needs weights")')
    for code in ["qnn::load()", '#include "runtime/engines/qnn/x.h"', "AsQnnProgram()", 'a == "qnn"', 'engine("qnn")']:
        assert names_engine("qnn", code), code
    assert without_comments('f("//", \'"\');  // "Conv"\n/* a\nb */') == 'f("//", \'"\');  \n\n'
