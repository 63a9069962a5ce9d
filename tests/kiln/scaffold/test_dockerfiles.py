"""What `kiln init` carries over from a Dockerfile, and what it lists instead."""

import os
import re
import subprocess

import pytest
import tomli

from kiln.stack import user_files
from kiln.stack.load import load
from support.runner import CHECKOUT
from support.toys import write

FROM = "FROM python:3.11-slim\n"
WHOLE = r"""ARG BASE=python:3.11-slim
ARG PORT=9000
FROM ${BASE} AS builder
RUN apt-get update && apt-get install -y build-essential
COPY requirements.txt /tmp/
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir -U pip -r /tmp/requirements.txt

FROM builder AS tests
RUN pip install pytest

from --platform=linux/amd64 $BASE
ARG PORT
LABEL team="search and rescue" version=${VERSION:-dev}
ENV GREETING="it's \"\$5\"" \
    # a comment, and then an empty line

    EMPTY= PATH=/opt/venv/bin:/srv/tools:$PATH
ENV OLD_FORM two words
RUN set -eux; apt-get update -qq > /dev/null \
 && DEBIAN_FRONTEND=noninteractive apt-get -o Acquire::Retries=3 install -y --no-install-recommends \
        ffmpeg python3-pip \
 && rm -rf /var/lib/apt/lists/* && useradd -m web
RUN pip3 install 'soxr>=0.3' "tqdm; python_version > '3'"
COPY --from=builder /opt/venv /opt/venv
WORKDIR /srv
WORKDIR app
COPY ["config file.yaml", "."]
COPY src/ start.sh ./
RUN chmod +x start.sh
USER web
EXPOSE $PORT/tcp 53/udp
HEALTHCHECK --interval=30s CMD curl -f http://localhost:${PORT}/up || exit 1
ENTRYPOINT ["tini", "--"]
CMD ["/opt/venv/bin/uvicorn", "main:app", "--host", "0.0.0.0", "--port=9000"]
"""


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_all_of_an_ordinary_one_is_carried_over(init, saved):
    files = dict.fromkeys(["requirements.txt", "config file.yaml", "src/main.py", "start.sh"], "")
    written = init(files, saved(WHOLE))
    assert written.left == []
    assert written.keys == {
        "extends": "cpu",
        "apt": ["ffmpeg"],
        "requirement_files": ["requirements.txt"],
        "requirements": ["soxr>=0.3", "tqdm; python_version > '3'"],
        "env": {"GREETING": 'it\'s "$5"', "EMPTY": "", "OLD_FORM": "two words"},
        "paths": {"PATH": ["/srv/tools"]},
        "files": {"/srv/app/config file.yaml": "config file.yaml", "/srv/app": "src", "/srv/app/start.sh": "start.sh"},
        "image": {
            "user": "web",
            "workdir": "/srv/app",
            "ports": ["53/udp"],
            "labels": {"team": "search and rescue", "version": "dev"},
        },
        "serve": {
            "default": True,
            "command": ["uvicorn", "main:app", "--host", "{host}", "--port={port}"],
            "port": 9000,
            "health": "/up",
        },
        "steps": [{"run": ["chmod", "+x", "/srv/app/start.sh"]}],
    }


@pytest.mark.parametrize(
    ("instruction", "subject"),
    [
        ("RUN curl -L example.invalid/x | sh", "RUN curl ..."),
        ("RUN if true; then pip install soxr; else apt-get install sox; fi", "RUN if ..."),
        ("RUN (cd /x && pip install soxr)", "RUN cd ..."),
        ("RUN pip install soxr==$UNSET", "RUN pip ..."),
        ("RUN pip install 'soxr", "RUN pip ..."),
        ("RUN python3 -m pip uninstall -y triton", "RUN pip ..."),
        ("RUN pip install -r absent.txt", "pip install -r absent.txt"),
        ("RUN pip install --no-deps", "pip install --no-deps"),
        ("RUN pip install -i https://mirror.example/simple", "pip install -i ..."),
        ("RUN pip install --extra-index https://mirror.example/simple", "pip install --extra-index ..."),
        ("RUN pip install https://mirror.example/simple", "pip install ..."),
        ("RUN uv pip install --exclude-newer 2025-01-01", "pip install --exclude-newer 2025-01-01"),
        ("RUN uv pip install --override o.txt -qU", "pip install --override o.txt"),
        ("RUN pip install --report=r.json", "pip install --report r.json"),
        ("RUN apt-get install libcudnn8", "the apt package libcudnn8"),
        ("RUN apk add sox", "RUN apk ..."),
        ("RUN chmod +x /absent", "RUN chmod ..."),
        ("RUN useradd -u 1000 web", "RUN useradd ..."),
        ("RUN python <<EOF\nUSER inside\nEOF", "RUN python ..."),
        ("COPY <<EOF /a\nUSER inside\nEOF", "COPY"),
        ("COPY << 'EOF' /a\nfrom flask import Flask\nEOF", "COPY"),
        ("COPY <<app.py /a/\nfrom flask import Flask\napp.py", "COPY"),
        ("COPY <<A <<-B /a/\nUSER a\nA\n\tUSER b\n\tB", "COPY"),
        ("RUN echo '<<EOF' > /a", "RUN echo ..."),
        ("COPY absent /app", "COPY absent"),
        ("COPY Dockerfile /opt/kiln/", "COPY to /opt/kiln/Dockerfile"),
        ("COPY --from=other/image /bin/tool /bin/", "COPY --from=other/image /bin/tool"),
        ("COPY --parents a/b /app", "COPY"),
        ("ADD https://files.example/a.bin /a", "ADD"),
        ("ENV A=$UNSET", "ENV A"),
        ("ENV https_proxy=http://proxy.example", "ENV https_proxy"),
        ("ENV NVIDIA_VISIBLE_DEVICES=all", "ENV NVIDIA_VISIBLE_DEVICES"),
        ("ENV LD_PRELOAD=/lib/x.so", "ENV LD_PRELOAD"),
        ("LABEL io.torchkiln.vendor=musa", "LABEL"),
        ("USER Web", "USER"),
        ("EXPOSE 70000", "EXPOSE"),
        ("VOLUME /data", "VOLUME"),
        ("STOPSIGNAL SIGINT", "STOPSIGNAL"),
        ("HEALTHCHECK CMD pgrep python", "HEALTHCHECK"),
    ],
)
def test_the_rest_is_listed_by_its_line(init, instruction, subject):
    written = init(dockerfile=f"{FROM}\n{instruction}\n")
    assert (written.keys, written.left) == ({"extends": "cpu"}, [f"3: {subject}"])
    assert f"# - Dockerfile:3: {subject}: " in written.text


@pytest.mark.parametrize(
    "instruction",
    [
        "ENV HF_TOKEN=hunter2",
        "ENV db_password hunter2",
        "ENV AWS_SECRET_ACCESS_KEY=hunter2",
        "ENV DATABASE=postgres://me:hunter2@db/x",
        "ENV LOGIN=hf_hunter2AAAAAAAAAAAAAAAAAAAA",
        "ARG API_KEY=hunter2\nENV OTHER=$API_KEY\nLABEL a=$API_KEY",
        "RUN TOKEN=$(echo hunter2) fetch --login hunter2",
        "RUN pip install git+https://hunter2@git.example/a.git",
        "RUN pip install --extra-index-url https://me:hunter2@mirror.example/simple",
        "ADD https://files.example/a?token=hunter2 /a",
        'CMD ["serve", "--api-key", "hunter2"]',
        "CMD serve\nHEALTHCHECK CMD curl localhost:80/up?token=hunter2",
        "COPY .env /app/",
    ],
)
def test_a_secret_is_not_copied(init, instruction):
    written = init({".env": "A=hunter2"}, FROM + instruction)
    assert written.left and "hunter2" not in written.text and "files" not in written.keys


def test_what_only_sounds_like_a_secret_is_copied(init):
    env = {"TOKENIZERS_PARALLELISM": "no", "MAX_TOKENS": "512", "USE_AUTH": "false", "SECRET_FILE": "/run/s"}
    assert init(dockerfile=f"{FROM}ENV {' '.join(map('='.join, env.items()))}").keys["env"] == env


@pytest.mark.parametrize(
    ("base", "extends", "chip"),
    [
        ("nvidia/cuda:12.0-runtime-ubuntu22.04", "cuda", None),
        ("pytorch/pytorch:2.4.0-cuda12.1-cudnn9-runtime", "cuda", None),
        ("nvcr.io/nvidia/pytorch:24.08-py3", "cuda", None),
        ("vllm/vllm-openai:latest", "cuda/vllm", None),
        ("huggingface/transformers-pytorch-gpu", "cuda", None),
        ("quay.io/ascend/cann:9.1.0-910b-ubuntu22.04-py3.11", "ascend", "a2"),
        ("quay.io/ascend/vllm-ascend:v0.23.0-a3", "ascend/vllm", "a3"),
        ("registry.mthreads.com/mcconline/musa_sdk:5.2.0-devel-ubuntu22.04-s4000", "musa", "s4000"),
        ("rocm/pytorch", "cpu", None),
    ],
)
def test_the_base_tells_the_vendor_and_is_said_to_be_replaced(init, base, extends, chip):
    written = init(dockerfile=f"FROM {base}")
    assert (written.keys["extends"], written.keys.get("chip"), written.left[0]) == (extends, chip, f"1: FROM {base}")


@pytest.mark.parametrize(
    ("lines", "image"),
    [
        ("CMD python3.10 run.py 'a b'", {"command": ["python", "run.py", "a b"]}),
        ("CMD serve --port $PORT", {"command": ["sh", "-c", "exec serve --port $PORT"]}),
        ("CMD migrate && uv run serve", {"command": ["sh", "-c", "migrate && serve"]}),
        ("CMD uv run --no-sync main.py", {"command": ["python", "main.py"]}),
        ("CMD uv run --with soxr tool", {"command": ["uv", "run", "--with", "soxr", "tool"]}),
        ('CMD ["echo", "$HOME; *", "it\'s"]', {"command": ["echo", "$HOME; *", "it's"]}),
        ('ENTRYPOINT ["poetry", "run", "tool"]\nCMD ["--help"]', {"entrypoint": ["tool"], "command": ["--help"]}),
        ('ENTRYPOINT ["/bin/sh", "-c"]\nCMD ["tool -v"]', {"command": ["tool", "-v"]}),
        ('ENTRYPOINT tool -v\nCMD ["unused"]', {"entrypoint": ["tool", "-v"]}),
        ('EXPOSE 80 81\nCMD ["serve"]', {"ports": [80, 81], "command": ["serve"]}),
        ('CMD ["old"]\nFROM 0\nENTRYPOINT ["tool"]', {"entrypoint": ["tool"]}),
        ('CMD ["own"]\nENTRYPOINT ["tool"]', {"entrypoint": ["tool"], "command": ["own"]}),
        ('CMD ["--model", "x"]', None),
    ],
)
def test_what_it_starts(init, lines, image):
    assert init(dockerfile=FROM + lines).keys.get("image") == image


@pytest.mark.parametrize(
    ("lines", "command", "health"),
    [
        ("ENV PORT=8080\nCMD serve --port ${PORT}", ["sh", "-c", "exec serve --port ${PORT}"], "tcp"),
        ("CMD serve --port ${PORT:-8080}", ["sh", "-c", "exec serve --port ${PORT:-8080}"], "tcp"),
        ('EXPOSE 8080\nCMD ["./quiet.sh"]', ["./quiet.sh"], "tcp"),
        ("CMD bash start.sh", ["bash", "start.sh"], "tcp"),
        ("CMD python main.py", ["python", "main.py"], "/.well-known/ready"),
    ],
)
def test_a_command_whose_port_can_be_told_is_a_server(init, lines, command, health):
    files = {"quiet.sh": "", "start.sh": 'exec gunicorn -b "0.0.0.0:8080" main:app'}
    if "main.py" in lines:
        files["main.py"] = '@app.get("/live")\n@app.get("/.well-known/ready")\ndef up(): ...\nrun(app, port=8080)'
    written = init(files, f"{FROM}WORKDIR /app\nCOPY . .\n{lines}")
    assert written.keys["serve"] == {"default": True, "command": command, "port": 8080, "health": health}
    assert written.left == []


def test_what_may_stop_the_stack_is_said_first(kiln, tmp_path):
    write(tmp_path / "demo/start.sh", "# not uv run\n. venv/bin/activate\nexec gunicorn -b 0.0.0.0:80 main:app")
    write(tmp_path / "demo/main.py", "model = AutoModel.from_pretrained(NAME)")
    write(tmp_path / "demo/Dockerfile", f"{FROM}VOLUME /a\nCOPY . .\nCOPY --from=o/i /m /m\nCMD ./start.sh")
    run = kiln("init", "demo").ok()
    subjects = ["COPY --from=o/i /m", "`bin/activate` in ./start.sh", "the model loaded in main", "VOLUME"]
    stack = (tmp_path / "demo/demo.toml").read_text()
    for text in (run.stderr, stack):
        assert sorted(subjects, key=text.index) == subjects
    assert stack.index(subjects[2]) < stack.index("extends") < stack.index("VOLUME")
    assert run.stderr.count("may not work") == 3 and "first  fix" in run.stdout


@pytest.mark.parametrize(
    ("line", "plain"),
    [
        ('exec poetry run gunicorn -b "0.0.0.0:$PORT"', 'exec gunicorn -b "0.0.0.0:$PORT"'),
        ("  uv run --no-sync api/main.py && /app/.venv/bin/tool", "  python api/main.py && tool"),
        (".venv/bin/python3 a\n/app/.venv/bin/python3 b", "python3 a\npython3 b"),
        ("ls .venv/bin/tool", "ls .venv/bin/tool"),
    ],
)
def test_steps_take_the_old_environment_out_of_a_start_script(init, tmp_path, line, plain):
    written = init({"start.sh": line}, f"{FROM}WORKDIR /app\nCOPY . .\nEXPOSE 80\nCMD sh start.sh")
    script = tmp_path / "demo/start.sh"
    assert (script.read_text(), written.stops) == (line, [])
    for *command, path in (step["run"] for step in written.keys.get("steps", [])):
        assert path == "/app/start.sh"
        subprocess.run([*command, script], check=True)
    assert script.read_text() == plain


@pytest.mark.parametrize(("scheme", "health"), [("tcp", "tcp"), ("http", "/health")])
def test_a_port_that_speaks_no_http_is_not_asked_for_a_route(init, scheme, health):
    files = {"admin.py": '@app.get("/health")\ndef up(): ...'}
    assert init(files, f"{FROM}CMD serve --uri {scheme}://0.0.0.0:10200").keys["serve"]["health"] == health


def test_another_images_ffmpeg_becomes_debians(init):
    written = init(dockerfile=f"{FROM}COPY --from=static/ffmpeg /ffmpeg /ffprobe /usr/local/bin/")
    assert (written.keys["apt"], written.stops) == (["ffmpeg"], [])


def test_a_locale_that_the_base_lacks_becomes_one_that_it_has(init):
    written = init(dockerfile=f"{FROM}ENV LANG=en_US.UTF-8 LC_ALL=C")
    assert (written.keys["env"], written.stops) == ({"LANG": "C.UTF-8", "LC_ALL": "C"}, [])


STAGES = f"""{FROM.strip()} AS prod
ARG TARGETOS EXTRA
RUN pip install soxr $EXTRA
ENV OS=$TARGETOS
FROM prod AS dev
RUN pip install pytest
"""


def test_the_last_stage_is_taken_and_an_arg_without_a_value_is_empty(init):
    written = init(dockerfile=STAGES)
    assert (written.keys["requirements"], written.keys["env"]) == (["soxr", "pytest"], {"OS": "linux"})
    assert (written.left[1:], written.stops) == (["2: ARG EXTRA"], ["6: any stage but `dev`"])


def test_a_stage_and_an_args_value_can_be_chosen(kiln, tmp_path):
    write(tmp_path / "demo/Dockerfile", STAGES)
    assert "Did you mean `prod`?" in kiln("init", "demo", "--target", "prodd").stderr
    assert kiln.json("init", "demo", "--build-arg", "EXTRA").rules == ["usage"]
    assert kiln.json("init", "demo", "--target", "Prod", "--build-arg", "EXTRA=tqdm>=4").ok().rules == []
    assert tomli.loads((tmp_path / "demo/demo.toml").read_text())["requirements"] == ["soxr", "tqdm>=4"]


def test_a_copy_that_excludes_brings_the_rest(init):
    files = dict.fromkeys(["api/main.py", "api/x/a", "api/lib/b.py", "api/conf/c.pem", "api/conf/d"], "")
    written = init(files, f"{FROM}COPY --exclude=x --exclude=**/*.pem api /api")
    assert written.keys["files"] == {f"/api/{name}": f"api/{name}" for name in ("conf/d", "lib", "main.py")}
    assert (written.left, written.stops) == (["2: --exclude"], [])


@pytest.mark.parametrize(
    ("command", "files", "left"),
    [
        ("serve", {"/app/data": "data"}, ["the project's code, tests and docs in /app"]),
        ("uvicorn api.main:app", {"/app/data": "data"}, ["the project's code, tests and docs in /app"]),
        ("python api/main.py", {"/app": "."}, ["one copy of the code"]),
    ],
)
def test_a_project_that_is_copied_and_installed_goes_in_once(init, command, files, left):
    project = 'project.name = "demo"\nbuild-system.requires = []\ntool.poetry.packages = [{ include = "api" }]'
    folder = dict.fromkeys(["api/main.py", "data/table.csv", "tests/test_it.py", "README.md"], "")
    lines = f"WORKDIR /app\nCOPY pyproject.toml .\nCOPY . .\nRUN poetry install\nCMD {command}"
    written = init(folder | {"pyproject.toml": project}, FROM + lines)
    assert (written.keys["projects"], written.keys["files"], written.left) == (["."], files, left)


def test_the_escape_directive_chooses_what_continues_a_line(init):
    assert init(dockerfile=f"# escape=`\n{FROM}ENV A=1 `\n B=2").keys["env"] == {"A": "1", "B": "2"}


def test_a_here_document_is_a_script_and_lines_still_count(init):
    written = init(dockerfile=f"{FROM}RUN <<'EOF'\n# it's a comment\napt-get install \\\n sox=1.0\nEOF\nVOLUME /a")
    assert (written.keys["apt"], written.left) == (["sox"], ["2: the version of sox", "7: VOLUME"])


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("pip install -e .[fast]", {"projects": ["."], "requirements": ["demo[fast]"]}),
        ("poetry install -E fast", {"projects": ["."], "requirements": ["demo[fast]"]}),
        ("uv sync --no-install-project --all-extras", {"requirements": ["tqdm", "soxr"]}),
    ],
)
def test_a_builder_stage_hands_on_its_project_and_its_files(init, command, keys):
    project = 'project = { name = "demo", dependencies = ["tqdm"], optional-dependencies.fast = ["soxr"] }'
    dockerfile = f"FROM python AS b\nCOPY . /src\nRUN cd /src && {command}\n{FROM}COPY --from=b /src /app"
    written = init({"pyproject.toml": project, "setup.py": "", "data": ""}, dockerfile)
    files = {"/app/data": "data"} if "projects" in keys else {"/app": "."}
    assert written.keys == {"extends": "cpu", "files": files, **keys}


def test_copies_become_the_fewest_entries_and_name_nothing_that_is_ignored(init):
    files = dict.fromkeys(["a.py", "private.py", "one/x", "two/y", "two/.git/config"], "")
    copies = "WORKDIR /app\nCOPY a.py .\nCOPY . .\nCOPY *.py /lib/\nCOPY one two /both/"
    written = init(files | {".dockerignore": "private.py"}, FROM + copies)
    assert written.keys["files"] == {"/app": ".", "/lib/a.py": "a.py", "/both": "one", "/both/y": "two/y"}


def test_a_dockerfiles_own_ignore_file_takes_the_place_of_dockerignore(init, tmp_path):
    files = {"main.py": "", "prod.pem": "", ".dockerignore": "main.py", "Dockerfile.dockerignore": "*.pem"}
    written = init(files, f"{FROM}COPY . /app\nCOPY *.p* /lib/")
    assert written.keys["files"] == {"/app": ".", "/lib/main.py": "main.py"}
    taken = user_files.of_entry(load(str(tmp_path / "demo/demo.toml")), "/app")
    assert {"main.py", "prod.pem"} & set(taken) == {"main.py"}


def test_what_it_writes_builds_and_runs(lab, toy_parent, tmp_path):
    folder = tmp_path / f"toy{os.urandom(4).hex()}"
    write(folder / "start.sh", '#!/bin/sh\necho "$WHO $(id -un) $PWD $1"')
    lines = 'ENV WHO="it\'s \\$me"\nWORKDIR /app\nCOPY . .\nRUN chmod +x start.sh\nUSER web\nCMD ./start.sh "$WHO"'
    write(folder / "Dockerfile", FROM + lines)
    lab("init", folder).ok()
    stack = folder / f"{folder.name}.toml"
    stack.write_text(stack.read_text().replace('extends = "cpu"', f'extends = "{toy_parent}"'))
    image = lab.json("build", stack).ok().json["tags"][0]
    assert lab("run", image).ok().stdout == "it's $me web /app it's $me\n"


def test_the_guide_shows_what_it_writes(init):
    page = (CHECKOUT / "docs/guides/from-dockerfile.md").read_text()
    dockerfile, stack = re.findall(r"```(?:dockerfile|toml)\n(.*?)```", page, re.DOTALL)
    written = init({"requirements.txt": ""}, dockerfile)
    assert (written.keys, written.left) == (tomli.loads(stack), ["7: RUN python ...", "8: ENV HF_TOKEN"])


@pytest.mark.parametrize(
    "lines", ['RUN CMAKE_ARGS="-DX=on" pip install net', "ENV CMAKE_ARGS=-DX=on\nRUN pip install net"]
)
def test_a_variable_that_a_package_is_compiled_with_is_not_dropped_in_silence(init, lines):
    written = init({}, FROM + lines)
    assert [each.partition(": ")[2] for each in written.stops] == ["CMAKE_ARGS for the install"]
    assert "[build.NAME.env]" in written.text


def test_an_index_that_is_set_for_one_command_tells_the_vendor(init):
    written = init({}, f"{FROM}RUN PIP_EXTRA_INDEX_URL=https://example.com/whl/cu121 pip install net")
    assert written.keys["extends"] == "cuda" and "kiln.toml" in written.text


def test_only_an_environments_own_folders_leave_a_search_path(init):
    written = init({}, f"{FROM}ENV PYTHONPATH=/app/myenv:/app/.venv/lib/python3.11/site-packages:/app/lib")
    assert written.keys["paths"] == {"PYTHONPATH": ["/app/myenv", "/app/lib"]}


def test_gunicorn_is_bound_over_its_config_file(init):
    written = init({}, f'{FROM}EXPOSE 8080\nCMD ["gunicorn", "-c", "conf.py", "wsgi:app"]')
    assert written.keys["serve"]["command"] == ["gunicorn", "--bind", "{host}:{port}", "-c", "conf.py", "wsgi:app"]
