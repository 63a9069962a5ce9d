"""One image with a model and a file of each sort."""

import json

import pytest
import yaml

from support import toys
from support.fixtures.toy_stack import write_stack
from support.index import Index
from support.model_hub import Hub

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("models")]

SERVER = """
import http.server, pathlib
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200), self.end_headers(), self.wfile.write(pathlib.Path("/models/large/w.bin").read_bytes())
http.server.HTTPServer(("0.0.0.0", 8000), Handler).serve_forever()
"""
STACK = """
requirements = ["huggingface-hub"]
image = {{ user = "app", workdir = "/app" }}
serve = {{ default = true, command = ["python", "server.py"] }}
[models]
small = "team/toy"
voice = {{ source = "{url}/voice.pt", path = "/app/models/tiny.pt" }}
large = {{ source = "{url}/large.zip", unpack = true, bake = false }}
[files]
"/app/server.py" = "server.py"
"/usr/share/words" = {{ url = "{url}/words.zip", unpack = true }}
"/usr/local/bin/" = {{ url = "{url}/tool", executable = true }}
"""
MANY = "".join(f'"/etc/many/{number}" = "server.py"\n' for number in range(130))


@pytest.fixture(scope="module")
def built(lab, toy_parent, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with Index(folder / "served") as served, Hub() as hub:
        hub.commit({"config.json": '{"from": "the hub"}'})
        toys.write(served.folder / "voice.pt", "voice")
        toys.write(served.folder / "tool", "#!/bin/sh\necho tool")
        toys.write(served.folder / "words.zip", toys.zipped({"en/list.txt": "words"}))
        toys.write(served.folder / "large.zip", toys.zipped({"w.bin": "large"}))
        stack = write_stack(
            folder, toy_parent, STACK.format(url=f"http://{served.address}") + MANY, {"server.py": SERVER}
        )
        lab("lock", stack, env=hub.env(folder / "hf")).ok()
    return stack, lab.json("build", stack, "--locked").ok().json


def test_each_is_in_its_place_and_a_hub_model_loads_by_its_name(lab, built):
    by_name = "from huggingface_hub import snapshot_download; print(snapshot_download('team/toy'))"
    script = f"""cat models/tiny.pt /usr/share/words/en/list.txt /models/large/w.bin; tool
        cat $(python -c "{by_name}")/config.json; ls /etc/many | wc -l; stat -c %U ."""
    run = lab("run", built[1]["image"], "--network=none", "--", "sh", "-ec", script)
    assert run.ok().stdout == 'voicewordslargetool\n{"from": "the hub"}130\napp\n'
    assert {check["id"]: check["outcome"] for check in built[1]["report"]["checks"]}["image.models"] == "passed"


def test_a_mounted_model_is_exported_and_held_to_the_lock(lab, built, tmp_path):
    stack, image = built[0], built[1]["image"]
    mounts = lab.json("export", "models", stack, "-o", tmp_path / "volume").ok().json["mounts"]
    assert mounts == {str(tmp_path / "volume/large"): "/models/large"}
    volume = f"--volume={tmp_path}/volume/large:/models/large:ro"
    (tmp_path / "volume/large/w.bin").write_text("other")
    run = lab("run", image, volume, "--", "kiln-selftest", "--tier=image", "-k", "models", "--json")
    assert run.status == 1 and "/models/large/w.bin is not the locked file" in json.dumps(run.json)

    (tmp_path / "volume/large/w.bin").unlink()
    run = lab("run", image, volume, "--network=none")
    assert run.status == 1 and "the model at /models/large is not in this image" in run.stderr
    toys.write(tmp_path / "volume/large/notes.txt", "mine")
    assert lab.json("export", "models", stack, "-o", tmp_path / "volume").rules == ["usage"]


def test_the_exports_mount_it(lab, built):
    deployment = next(yaml.safe_load_all(lab("export", "k8s", built[1]["tags"][0], "--deployment").ok().stdout))
    mounts = deployment["spec"]["template"]["spec"]["containers"][0]["volumeMounts"]
    assert {"name": "models", "mountPath": "/models/large", "subPath": "large", "readOnly": True} in mounts
    for service in yaml.safe_load(lab("export", "compose", built[1]["tags"][0]).ok().stdout)["services"].values():
        assert [each["source"] for each in service["volumes"]] == ["${MODELS:-./models}/large"]
