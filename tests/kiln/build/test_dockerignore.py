"""[files] leaves out what Docker leaves out."""

import json
import os
import subprocess

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from kiln.engine.docker import buildx
from kiln.stack import user_files
from kiln.stack.load import load
from kiln.util.errors import BadInput
from support.engines import session_of
from support.toys import write

NAMES = [
    "main.py",
    "Main.PY",
    "a.pem",
    "[a]",
    "b",
    "src/b",
    "src/main.py",
    "src/keys/a.pem",
    "keys/a.pem",
    "keys/b/c.py",
]
PARTS = [
    "*",
    "**",
    "*.py",
    "*.pem",
    "**.pem",
    "k**",
    "src",
    "keys",
    "b",
    "?",
    "[a-c]*",
    "[^m]*",
    "[!m]*",
    r"\[a\]",
    "x/../b",
]
LINES = st.builds(
    lambda *pieces: "".join(pieces),
    st.sampled_from(["", "", "!", "!", "! ", " ", "#"]),
    st.sampled_from(["", "", "/", "./"]),
    st.lists(st.sampled_from(PARTS), min_size=1, max_size=2).map("/".join),
    st.sampled_from(["", "", "/", " "]),
)
CASES = [
    (["*", "!main.py"], {"main.py"}),
    (["*", "!src", "**/*.pem"], {"src/b", "src/main.py"}),
    (["*", "!**/*.py", "keys"], {"main.py", "src/main.py"}),
    (["**", "!keys/b"], {"keys/b/c.py"}),
    (["*", "!*.PY"], {"Main.PY"}),
    (["*/*", "[^m]*"], {"main.py"}),
    (["**/*.pem", "!keys", "*.*", "?", r"\[a\]", "src"], {"keys/b/c.py"}),
]


def project(folder, lines):
    for name in NAMES:
        write(folder / name, "content")
    write(folder / ".dockerignore", "\n".join([*lines, "!app.toml"]))
    return write(folder / "app.toml", 'extends = "cpu"\nfiles."/app" = "."')


def taken(stack):
    return set(user_files.of_entry(load(str(stack)), "/app")) & set(NAMES)


@pytest.mark.parametrize(("lines", "kept"), CASES)
def test_the_last_matching_line_decides(tmp_path, lines, kept):
    assert taken(project(tmp_path, lines)) == kept


@pytest.mark.parametrize("line", ["secrets\\", "[a", "!"])
def test_a_line_that_docker_refuses_is_named(tmp_path, line):
    with pytest.raises(BadInput, match=r"\.dockerignore:2: "):
        taken(project(tmp_path, ["fine", line]))


def test_the_file_beside_a_parent_stack_counts(tmp_path):
    project(tmp_path, ["**/*.pem"])
    write(tmp_path / "app.toml", 'extends = "cpu"\nfiles."/app" = "src"')
    child = load(str(write(tmp_path / "deploy/gpu.toml", 'extends = "../app.toml"')))
    assert set(user_files.of_entry(child, "/app")) == {"b", "keys", "main.py"}


@pytest.mark.extended
def test_any_ignore_file_chooses_what_buildkit_chooses(lab, tmp_path):
    if "DOCKER_HOST" not in lab.env:
        pytest.skip("Docker cannot be started here")
    cases = [lines for lines, _ in CASES]

    @settings(max_examples=int(os.environ.get("KILN_TEST_EXAMPLES", 25)), derandomize=True, phases=[Phase.generate])
    @given(st.lists(LINES, min_size=2, max_size=5))
    def draw(lines):
        cases.append(lines)

    draw()
    stacks = [project(tmp_path / str(number), lines) for number, lines in enumerate(cases)]
    for stack in stacks:
        write(stack.with_name("Dockerfile"), "FROM scratch\nCOPY . /")
    targets = {f"t{n}": {"context": str(n), "output": [f"type=local,dest=out/{n}"]} for n in range(len(cases))}
    write(tmp_path / "docker-bake.json", json.dumps({"target": targets}))
    with session_of(lab) as session:
        program = buildx(session.site)
    environment = lab.env | {"BUILDX_CONFIG": str(tmp_path / "buildx")}
    for target in targets:  # in turn, since builds at one time share what they were sent
        subprocess.run([*program, "bake", "--progress=quiet", target], cwd=tmp_path, env=environment, check=True)

    for number, (lines, stack) in enumerate(zip(cases, stacks, strict=True)):
        copies = {name: tmp_path / f"out/{number}" / name for name in NAMES}
        assert taken(stack) == {name for name, path in copies.items() if path.exists() and path.read_text()}, lines
