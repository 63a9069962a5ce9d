"""What the stack's own code shows, without being run, that the image lacks."""

import textwrap

import pytest

from kiln_selftest.inspection import installed, late_needs
from kiln_selftest.inspection.own_code import OwnCode
from kiln_selftest.manifest import Manifest
from support import toys

LATE = "def route():\n    import absent\n"


@pytest.fixture
def unmet(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def unmet(files, starts=("uvicorn", "main:app"), packages=("uvicorn",)):
        monkeypatch.setattr(installed, "packages", lambda: dict.fromkeys(packages))
        for name, text in files.items():
            toys.write(tmp_path / name, textwrap.dedent(text))
        manifest = Manifest(files={str(tmp_path): ""}, starts=list(starts), serve={"default": True})
        found = late_needs.unmet(OwnCode(manifest)).items()
        return [f"{place.removeprefix(f'{tmp_path}/')} {need.what}: {need.fix}" for need, place in found]

    return unmet


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (LATE, "main.py:2 imports absent, which is not installed"),
        ("def route():\n    from PIL import Image", 'add "pillow" to `requirements`'),
        ("try:\n    import absent\n    absent.run()\nexcept Exception:\n    answer(500)", "imports absent"),
        ("try:\n    import absent\nexcept ImportError:\n    raise RuntimeError", "imports absent"),
        ("if kind == 'pdf':\n    import absent.reader", "imports absent"),
        ("subprocess.run(['ffprobe', name])", 'apt = ["ffmpeg"]'),
        ("os.system(f'unrar x {name}')", "runs unrar, which is not on PATH"),
        ("command = ['ffmpeg', '-i', name]", 'apt = ["ffmpeg"]'),
        ("@app.websocket('/ws')\nasync def talk(socket): ...", 'add "websockets"'),
    ],
)
def test_each_lack_is_named_with_its_line(unmet, code, said):
    (found,) = unmet({"main.py": code})
    assert said in found


@pytest.mark.parametrize(
    "code",
    [
        "import json, pytest, helper, folder.module\nfrom . import sibling",
        "try:\n    import absent\n    absent.install()\nexcept ImportError:\n    pass",
        "try:\n    import absent\nexcept:\n    absent = None",
        "with contextlib.suppress(ImportError):\n    import absent",
        "if TYPE_CHECKING:\n    import absent",
        "if __name__ == '__main__':\n    import absent",
        "if device == 'npu':\n    import torch_npu\n    subprocess.run(['npu-smi'])",
        "if shutil.which('git'):\n    subprocess.run(['git', 'log'])",
        "subprocess.run([sys.executable, '-V']); os.system(f'{tool} x'); os.system('cd /app && ./run')",
        "languages = ['java', 'rust']",
        "def broken(:",
    ],
)
def test_what_is_no_lack(unmet, code):
    assert unmet({"main.py": code, "lib/helper.py": "", "folder/module.py": ""}) == []


def test_a_websocket_route_is_sound_with_a_library_for_it(unmet):
    assert unmet({"main.py": "app.websocket('/ws')"}, packages=("uvicorn", "wsproto")) == []


@pytest.mark.parametrize(
    ("starts", "main"),
    [
        (["uvicorn", "main:app"], "from api import routes"),
        (["python", "main.py"], "def later():\n    import api.routes"),
        (["python", "-m", "api.relative"], ""),
        (["sh", "start.sh"], ""),
    ],
)
def test_only_what_the_command_reaches_is_read(unmet, starts, main):
    files = {"main.py": main, "api/routes.py": LATE, "api/relative.py": "from .routes import route"}
    files |= {"train.py": "import wandb", "start.sh": "exec gunicorn api.routes:app"}
    assert [found.split()[0] for found in unmet(files, starts)] == ["api/routes.py:2"]


def test_a_server_that_finds_its_file_by_itself_has_all_read_but_tests(unmet):
    files = {"src/service.py": LATE, "tests/helpers.py": "import responses"}
    assert [found.split()[0] for found in unmet(files, ["bentoml", "serve"])] == ["src/service.py:2"]


@pytest.mark.slow
def test_it_warns_in_the_image_tier_where_the_self_tests_libraries_do_not_count(image):
    image.stack |= {"files": {str(image.write("work/main.py", "import pygments, there")): ""}, "starts": ["main.py"]}
    image.install("there", "1")
    detail = image.test("image", "own-code").detail("image.own-code", "warned")
    assert "main.py:1 imports pygments" in detail and "there" not in detail
