"""`kiln init` in a folder with no Dockerfile."""

import json
import re

import pytest
import tomli

from kiln.stack.load import load
from support.toys import write

PROJECT = '[project]\nname = "demo"\nversion = "1"\ndependencies = ["soxr"]\n'
BUILT = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
API = "from fastapi import FastAPI\napp = FastAPI()\n"


def test_a_package_is_built_and_its_one_script_is_the_command(init):
    keys = init({"pyproject.toml": f'{PROJECT}scripts.hello = "demo:main"\n{BUILT}', "demo/__init__.py": ""}).keys
    assert keys == {"extends": "cpu", "projects": ["."], "image": {"user": "app", "command": ["hello"]}}


@pytest.mark.parametrize("more", ["", f"{BUILT}[tool.uv]\npackage = false"])
def test_a_folder_of_scripts_goes_in_as_files(init, more):
    assert init({"pyproject.toml": PROJECT + more, "main.py": ""}).keys == {
        "extends": "cpu",
        "requirements": ["soxr"],
        "files": {"/app": "."},
        "image": {"user": "app", "workdir": "/app"},
    }


@pytest.mark.parametrize(("route", "health"), [("", "/openapi.json"), ('@app.get("/healthz")', "/healthz")])
def test_its_one_app_is_served(init, route, health):
    route += "\ndef up(): ..."
    keys = init({"requirements.txt": "fastapi", "api/main.py": API + route, "tests/test_it.py": API}).keys
    command = ["uvicorn", "api.main:app", "--host", "{host}", "--port", "{port}"]
    assert keys["serve"] == {"default": True, "command": command, "port": 8000, "health": health}
    assert (keys["requirement_files"], keys["requirements"]) == (["requirements.txt"], ["uvicorn"])


@pytest.mark.parametrize(
    ("code", "command", "health"),
    [
        (
            "def new_app(): FastAPI()\napi = new_app()",
            "uvicorn main:api --host {host} --port {port}",
            "/openapi.json",
        ),
        ("app = Flask(__name__)", "gunicorn main:app --bind {host}:{port}", "tcp"),
        ("@bentoml.service(\n)\nclass Net: ...", "bentoml serve main:Net --host {host} --port {port}", "/readyz"),
    ],
)
def test_each_framework_has_its_server(init, code, command, health):
    serve = init({"main.py": code}).keys["serve"]
    assert (serve["command"], serve["health"]) == (command.split(), health)


def test_a_route_that_may_be_under_a_prefix_is_not_asked(init):
    code = f'{API}app.include_router(router, prefix="/v1")\n@router.get("/health")\ndef up(): ...'
    assert init({"main.py": code}).keys["serve"]["health"] == "/openapi.json"


def test_the_example_of_a_dotenv_configures_the_self_test_less_its_secrets(init):
    written = init(
        {"main.py": API, ".env.example": 'API_KEY=hunter2\n# A=b\nexport MODE="a b" # c\nEMPTY=\nURL=""\nPICK= # one\n'}
    )
    assert written.keys["serve"]["test_env"] == {"API_KEY": "not-a-secret", "MODE": "a b"}
    assert "env" not in written.keys


FOX = "The quick brown fox jumps over the lazy dog."
BODIES = """
class Options(BaseModel):
    top: int = Field(..., gt=0)
    tone: str = Field(default="plain")
class Text(BaseModel):
    text: str
    options: Options | None = None
class Batch(Options):
    texts: Union[List[str], str] = Field(description="many")
    options: Options
class Named(BaseModel):
    model: str
"""


@pytest.mark.parametrize(
    ("parameters", "body"),
    [
        ("item: Text, response: Response, key=Depends(key)", {"text": FOX}),
        ("item: Batch", {"top": 1, "texts": [FOX], "options": {"top": 1}}),
        ("item: Named", None),
        ("item: Text, language: str", None),
        ("audio: UploadFile = File(...)", None),
    ],
)
def test_a_first_request_is_written_only_if_all_of_it_can_be_told(init, tmp_path, parameters, body):
    written = init({"main.py": f'{API}@app.post("/ask")\nasync def ask({parameters}): ...', "bodies.py": BODIES})
    file = tmp_path / "demo/requests.jsonl"
    if body:
        assert written.keys["answers"] == {"requests": file.name}
        assert json.loads(file.read_text()) == {"path": "/ask", "json": body}
    else:
        assert not file.exists() and "answers" not in written.keys and "# [answers]" in written.text


def test_a_file_of_requests_that_is_there_is_left_alone(init, tmp_path):
    written = init({"main.py": f'{API}{BODIES}@app.post("/ask")\ndef ask(item: Text): ...', "requests.jsonl": "mine"})
    assert "answers" not in written.keys and (tmp_path / "demo/requests.jsonl").read_text() == "mine"


@pytest.mark.parametrize(
    ("code", "models", "stops"),
    [
        ('A.from_pretrained("team/Net_v1.5")\nB.from_pretrained(\n"team/Net_v1.5")', {"net-v1-5": "team/Net_v1.5"}, 0),
        ('NAME = "team/net"  # ours\nSentenceTransformer(NAME)', {"net": "team/net"}, 0),
        ('transformers.pipeline("ner", model="team/net")', {"net": "team/net"}, 0),
        ('from transformers import pipeline\npipeline("ner")', None, 1),
        ("redis.pipeline()", None, 0),
        ('A.from_pretrained("saved/net")', None, 0),
        ('A.from_pretrained("models/net")', None, 1),
        ('A.from_pretrained("team/net", revision="v2")', None, 1),
        ('A.from_pretrained("team/net")\nA.from_pretrained("other/net")', None, 1),
        ('A.from_pretrained("team/net")\nA.from_pretrained(os.environ["OTHER"])', None, 1),
        ('NAME = os.environ.get("MODEL", "team/net")\nCrossEncoder(NAME)', {"net": "team/net"}, 0),
        ('NAME = os.getenv("MODEL")\nCrossEncoder(NAME)', None, 1),
        ('name = "team/small"\nif big:\n    name = "team/big"\nCrossEncoder(name)', None, 1),
        ('whisper.load_model("tiny")', None, 1),
    ],
)
def test_the_hub_models_that_the_code_names_are_baked_in(init, code, models, stops):
    written = init({"main.py": API + code, "saved/net/config.json": ""})
    assert (written.keys.get("models"), written.stops) == (models, ["the model loaded in main"] * stops)


def test_the_dockerfiles_variable_chooses_the_model_over_its_default(init):
    files = {"main.py": f'{API}NAME = os.getenv("MODEL", "team/small")\nCrossEncoder(NAME)'}
    written = init(files, "FROM python\nENV MODEL=team/big\nCOPY . .\nCMD uvicorn main:app --port 80")
    assert written.keys["models"] == {"big": "team/big"}


def test_the_script_that_fills_bentomls_store_becomes_a_step(init):
    service = "import bentoml\n@bentoml.service\nclass Net:\n    net = A.from_pretrained(stored.path)"
    script = 'if __name__ == "__main__":\n    bentoml.transformers.save_model("net", A.from_pretrained("team/net"))'
    written = init({"service.py": service, "fetch.py": script})
    assert (written.keys["models"], written.stops) == ({"net": "team/net"}, [])
    store = written.keys["env"]["BENTOML_HOME"]
    assert written.keys["steps"] == [{"run": ["python", "fetch.py"]}, {"run": ["chmod", "-R", "a+rX", store]}]


def test_two_apps_are_not_guessed_between(init):
    assert "serve" not in init({"a.py": API, "b.py": API}).keys


@pytest.mark.parametrize(
    ("bounds", "used", "python", "left"),
    [
        (">=3.9", None, None, []),
        ("==3.11.4", None, None, []),
        (">=3.9", "3.12.1", None, ["Python 3.12"]),
        (">=3.12", None, "3.12", []),
        (">=3.12", "# ours\ncpython-3.13", "3.13", []),
        ("~=3.10.2", None, "3.10", []),
        ("<3.10", None, None, ["requires-python"]),
    ],
)
def test_python_stays_the_vendors_unless_the_project_forbids_it(init, bounds, used, python, left):
    written = init({"pyproject.toml": f'{PROJECT}requires-python = "{bounds}"', ".python-version": used or ""})
    assert (written.keys.get("python"), written.left) == (python, left)


def test_another_torch_gives_way_and_says_so(init):
    written = init(
        {"pyproject.toml": f'{PROJECT}optional-dependencies.x = ["torch==2.1.0"]\n{BUILT}'}
        | {"requirements.txt": ".[x]"}
    )
    assert (written.keys["overrides"], written.left) == (["torch"], ["torch==2.1.0"])


def test_the_line_that_keeps_the_projects_torch_does(kiln, tmp_path):
    write(tmp_path / "demo/requirements.txt", "torch==2.8.0")
    line = re.search(r'add (pins.*")', kiln.json("init", "demo").ok().json["findings"][0]["fix"])[1]
    stack = write(tmp_path / "demo/demo.toml", f"{line}\n{(tmp_path / 'demo/demo.toml').read_text()}")
    kiln("check", stack).ok()
    assert load(str(stack)).dependencies.pins["torch"] == "2.8.0+cpu"


@pytest.mark.parametrize(
    ("line", "vendor"),
    [
        ("torch_npu", "ascend"),
        ("torch==2.6.0+cu124", "cuda"),
        ("torch", "cpu"),
        ("torch==2.6.0+cu124; os_name == 'nt'", "cpu"),
    ],
)
def test_requirements_tell_the_vendor(init, line, vendor):
    assert init({"requirements.txt": line}).keys["extends"] == vendor


def test_what_was_released_with_that_torch_gives_way_too(init):
    written = init({"requirements.txt": "torch==2.1.0\ntorchvision==0.16.0\nnumpy==1.26.4"})
    assert written.keys["overrides"] == ["torch", "torchvision"]


@pytest.mark.parametrize("lock", ["uv.lock", "pylock.toml"])
def test_a_lock_takes_the_place_of_the_lists(kiln, tmp_path, lock):
    for name, content in {"pyproject.toml": PROJECT, "requirements.txt": "torch==2.1.0", lock: ""}.items():
        write(tmp_path / "demo" / name, content)
    kiln("init", "demo").ok()
    keys = tomli.loads((tmp_path / "demo/demo.toml").read_text())
    assert keys == {"extends": "cpu", "requirement_files": [lock], "image": {"user": "app"}}


def test_a_lock_that_kiln_cannot_read_is_named(init):
    assert init({"pyproject.toml": PROJECT, "pdm.lock": ""}).left == ["pdm.lock"]


def test_a_locks_versions_and_extras_are_kept_and_its_torch_is_named(init, tmp_path):
    project = f'{PROJECT}optional-dependencies.cpu = ["torch"]'
    entry = '[[package]]\nname = "{}"\nversion = "{}"\ngroups = ["main"]\npython-versions = "*"\nfiles = []\n'.format
    lock = f"{entry('soxr', '0.3.7')}{entry('torch', '2.8.0')}markers = \"extra == 'cpu'\"\n"
    files = {"pyproject.toml": project, "poetry.lock": f'{lock}[metadata]\nlock-version = "2.1"'}
    written = init(files, "FROM python\nRUN poetry install --no-root -E cpu")
    assert written.keys["requirement_files"] == [{"path": "poetry.lock", "extras": ["cpu"]}]
    assert "requirements" not in written.keys and written.left == ["torch==2.8.0"]
    assert "soxr==0.3.7" in load(str(tmp_path / "demo/demo.toml")).dependencies.lines


@pytest.mark.parametrize(
    ("folder", "file", "stack"),
    [
        ("my app.v2", "my app.v2.toml", "cpu/my-app.v2"),
        ("cpu", "cpu.toml", "cpu/cpu"),
        ("torch", "torch.toml", "cpu/my-torch"),
        ("app@2", "app@2.toml", "cpu/app-2"),
        *((name, f"{name}-stack.toml", f"cpu/{name}-stack") for name in ("kiln", "pyproject", "uv")),
    ],
)
def test_a_folders_name_takes_over_no_other_file_or_tag(kiln, tmp_path, folder, file, stack):
    where = write(tmp_path / "in" / folder / "main.py", "").parent
    assert kiln.json("init", cwd=where).ok().json == {"findings": [], "file": str(where / file)}
    checked = kiln.json("check", file, cwd=where).ok().json
    assert (checked["stack"], checked["findings"]) == (stack, [])


def test_nothing_is_overwritten(kiln, tmp_path):
    mine = write(tmp_path / "demo/demo.toml", "mine")
    run = kiln.json("init", "demo")
    assert (run.status, run.rules, mine.read_text()) == (2, ["init.exists"], "mine")


@pytest.mark.parametrize(
    ("name", "content", "rule"),
    [
        ("pyproject.toml", "[project", "file.syntax"),
        ("pyproject.toml", 'project.dependencies = "soxr"', "project.invalid"),
        ("pyproject.toml", 'project.requires-python = "3.11"', "project.invalid"),
        ("Dockerfile", "RUN true", "init.dockerfile"),
        ("Dockerfile", "FROM python\nRUN <<EOF\ntrue", "init.dockerfile"),
        ("../other", "", "usage"),
    ],
)
def test_bad_input_leaves_no_file(kiln, tmp_path, name, content, rule):
    write((tmp_path / "demo" / name).resolve(), content)
    run = kiln.json("init", "demo")
    assert (run.status, run.rules, list(tmp_path.glob("demo/demo.*"))) == (2, [rule], [])


def test_what_check_would_refuse_is_said_and_the_stack_is_kept(kiln, tmp_path):
    write(tmp_path / "demo/requirements.txt", "two words")
    write(tmp_path / "demo/Dockerfile.gpu", "FROM nvidia/cuda:12.4.1-base-ubuntu22.04")
    found = kiln.json("init", "demo").ok().json["findings"]
    assert [each["rule"] for each in found] == ["init.dockerfile", "stack.requirement"]
    (stack := tmp_path / "demo/demo.toml").unlink()
    kiln("init", "demo", "--dockerfile", "demo/Dockerfile.gpu").ok()
    assert tomli.loads(stack.read_text())["extends"] == "cuda"
