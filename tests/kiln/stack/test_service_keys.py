"""[image], [files], [models], [serve], [[steps]] and --vendor, as far as `kiln check` can know them."""

import pytest

from kiln.stack import rules, user_files
from kiln.stack.load import load
from kiln.util.errors import BadInput
from support import toys

SERVER = '[serve]\ndefault = true\ncommand = ["serve", "{model}"]\n'


def stack(folder, text, **options):
    toys.write(folder / "config.yaml", "")
    return load(str(toys.write(folder / "mine.toml", f'extends = "cpu"\n{text}')), **options)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('user = "app"', "It belongs under [image]"),
        ('files."/app/x" = "absent.yaml"', "there is no file or folder"),
        ('files."app/x" = "config.yaml"', "not an absolute path"),
        ('files."/app/../opt//kiln/venv/x" = "config.yaml"', "/opt/kiln is not yours"),
        ("image.ports = [70000]", "1 to 65535"),
        ('image.user = "app; rm"', "`user` is a name"),
        ('image.workdir = "app"', "absolute path"),
        ('image.repository = "https://host/x"', "no scheme"),
        ('image.repository = "host.example/x:1"', "or tag"),
        ('image.labels."io.torchkiln.vendor" = "musa"', "is kiln's"),
        (f'image.command = ["x"]\n{SERVER}', "both say what the image starts"),
        ("serve.default = true", "no `serve.command`"),
        ('serve.test_secrets = ["KEY=abc"]', "never their values"),
        ('serve.test_env."A B" = "c"', "names of letters"),
        ('serve = { test_env.KEY = "a", test_secrets = ["KEY"] }', "KEY is in both"),
        ('serve.memory = "4"', 'such as "512Mi"'),
        ("serve.cpus = 0", "number of cores"),
        ("serve.stop_grace = 0", "above zero"),
        ('serve.stop_signal = "SIGKILL"', "cannot be 'SIGKILL'"),
        (SERVER, "[models] has 0 entries"),
        ('models.m = "./absent"', "there is no file or folder"),
        ('models.m = "not a name"', "neither a folder nor"),
        ('models."../m" = "a/b"', "cannot name a folder"),
        ('steps = [{ run = " " }]', "must be a command"),
        ('steps = [{ run = "x", secrets = ["TOKEN=abc"] }]', "never their values"),
        ('when = [{ vendors = ["nvidia"] }]', "no vendor `nvidia`"),
        ('when = [{ chips = ["sm91"] }]', "no chip `sm91`"),
    ],
)
def test_bad_input_is_refused_with_its_fix(tmp_path, text, said):
    with pytest.raises(BadInput) as caught:
        stack(tmp_path, text)
    assert said in f"{caught.value} {caught.value.findings[0].fix}"


@pytest.mark.parametrize(
    ("text", "errors"),
    [('image.command = ["x"]', ["serve.tests"]), ('serve.default = true\nserve.command = ["x"]', [])],
)
def test_tests_of_a_server_that_is_never_started_are_refused(tmp_path, text, errors):
    toys.write(tmp_path / "test_it.py", "")
    findings = rules.check(stack(tmp_path, f'serve.tests = ["test_it.py"]\n{text}'))
    assert [finding.rule for finding in findings if finding.severity == "error"] == errors


def test_one_file_serves_every_vendor(tmp_path):
    text = """
    chip = "generic"
    image.repository = "registry.example/team/embed"
    when = [{ vendors = ["musa", "Ascend"], env.KIND = "plugin" }, { chips = ["sm80"], env.KIND = "ampere" }]
    """
    stacks = [stack(tmp_path, text, on_vendor=vendor) for vendor in ("cpu", "cuda", "musa", "ascend")]
    assert [(each.names.alias("verified"), each.service.env.get("KIND")) for each in stacks] == [
        ("cpu-mine-generic", None),
        ("cuda-mine-sm90", None),
        ("musa-mine-s5000", "plugin"),
        ("ascend-mine-a2", "plugin"),
    ]
    assert stack(tmp_path, text, on_vendor="cuda", chip="sm80").service.env["KIND"] == "ampere"
    assert load("cuda/vllm", on_vendor="musa").id == "musa/vllm"
    assert load("cuda/vllm-2026q4", on_vendor="ascend").id == load("ascend/vllm-2026q4").id == "ascend/vllm0.30"
    assert load("cuda/vllm0.35", on_vendor="musa").id == "musa/vllm0.32"
    with pytest.raises(BadInput, match="cpu has no stack like cuda/sglang"):
        load("cuda/sglang", on_vendor="cpu")


@pytest.mark.slow
def test_each_vendor_has_its_own_entry_in_the_one_lock(world):
    toys.wheel(world.public.folder, "triton", "3.6.1")
    tables = '[[when]]\nvendors = ["cuda"]\nops = { gpu = "off" }\npins = { torch = "2.11.1", triton = "3.6.1" }'
    toys.wheel(world.public.folder, "torch", "2.11.1")
    for name in ("nvidia-cuda-nvcc", "nvidia-cuda-cccl", "nvidia-cuda-crt", "nvidia-cuda-runtime", "nvidia-nvvm"):
        toys.wheel(world.public.folder, name, "13.0.1")
    for flags in ([], ["--vendor=cuda"], ["--locked"], ["--vendor=cuda", "--locked"]):
        locked = world.lock("", tables, *flags).ok().json["packages"]
        assert locked["torch"] == ("2.11.1" if "--vendor=cuda" in flags else "2.13.1")


def test_a_folder_honours_dockerignore_and_leaves_secrets_out(tmp_path):
    kept = {"main.py", "a.LOG", ".streamlit/config.toml", "data/keep.csv"}
    for name in (*kept, ".env", "sub/.env.local", ".git/HEAD", "debug.log", "data/big.csv", "venv/pyvenv.cfg"):
        toys.write(tmp_path / "app" / name, "")
    toys.write(tmp_path / ".dockerignore", "# logs\r\n**/*.log\r\napp/data\r\n!app/data/keep.csv\r\n")
    assert set(user_files.of_entry(stack(tmp_path, 'files."/app" = "app"'), "/app")) == {*kept, "sub"}

    toys.write(tmp_path / "root/opt/kiln/manifest.json", "")
    with pytest.raises(BadInput, match="would write /opt/kiln/manifest"):
        user_files.of_entry(stack(tmp_path, 'files."/" = "root"'), "/")
    toys.write(tmp_path / "root/.dockerignore", "*")
    with pytest.raises(BadInput, match="no file to copy"):
        user_files.of_entry(stack(tmp_path, 'files."/" = "root"'), "/")
