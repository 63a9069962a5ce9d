"""Capturing a base's environment by running its scripts."""

import pytest

from kiln.base import inspect
from kiln.stack.load import load
from kiln.util.errors import BadInput, Refused
from support import toys
from support.engines import build_image, session_of

pytestmark = pytest.mark.slow

DOCKERFILE = """
ARG OS
FROM ${OS}
COPY sdk /sdk-1.0
RUN ln -s /sdk-1.0 /sdk && mkdir /sdk/stubs
ENV LD_LIBRARY_PATH=/sdk/lib:
"""
SCRIPTS = {
    "env.sh": 'export ARGUMENTS="$*" LD_LIBRARY_PATH=/sdk-1.0/stubs:/sdk/lib:/sdk/more:$LD_LIBRARY_PATH; echo noise',
    "odd name.sh": "export ODD='a \"$b\" c'",
    "fails.sh": "echo 'no licence' >&2; false",
}


@pytest.fixture(scope="module")
def read(lab, os_stage, tmp_path_factory):
    folder = tmp_path_factory.mktemp("facts") / "base"
    toys.write(folder / "Dockerfile", DOCKERFILE)
    for name, text in SCRIPTS.items():
        toys.write(folder / "sdk" / name, text)
    image = build_image(lab, folder, "localhost/kiln-stand-in:scripts", OS=os_stage)

    def run(text):
        stack = load(str(toys.write(folder.parent / "mine.toml", f'extends = "cpu"\n{text}')))
        with session_of(lab) as session:
            return inspect.read(session.engine(), image, stack)

    return run


def test_scripts_take_arguments_and_patterns_may_match_nothing(read):
    base = read("""env_scripts = ["/sdk-*/env.sh --abi=1", "/absent-*/env.sh", "'/sdk/odd name.sh'"]""")
    assert base.env == {
        "ARGUMENTS": "--abi=1",
        "ODD": 'a "$b" c',
        "LD_LIBRARY_PATH": "/sdk-1.0/stubs:/sdk/lib:/sdk/more",
    }


def test_driver_stubs_are_left_off_the_path_under_any_of_their_names(read):
    base = read('env_scripts = ["/sdk/env.sh"]\n[selftest]\ndriver_stubs = ["/sdk/stubs"]')
    assert base.env["LD_LIBRARY_PATH"] == "/sdk/lib:/sdk/more"


@pytest.mark.parametrize(("script", "said"), [("/sdk/fails.sh", "no licence"), ("/sdk/absent.sh", "No such file")])
def test_a_script_that_fails_is_named(read, script, said):
    with pytest.raises(Refused, match=f"(?s){said}.*{script} failed"):
        read(f'env_scripts = ["{script}"]')


def test_an_entry_with_an_open_quote_is_bad_input(read):
    with pytest.raises(BadInput, match="env_scripts"):
        read("""env_scripts = ["'/sdk/env.sh"]""")


def test_an_adopted_base_must_have_the_stacks_python(read):
    assert read("adopt = true").python == "3.11"
    with pytest.raises(Refused, match=r"has Python 3\.11, and the stack says 3\.12"):
        read('adopt = true\npython = "3.12"')
