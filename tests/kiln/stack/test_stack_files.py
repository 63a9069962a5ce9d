import pytest

from kiln.stack.load import load
from kiln.util import platforms
from kiln.util.errors import BadInput
from support import toys
from support.toys import write

CLEAN = 'extends = "cpu"\nrequirements = ["soundfile>=0.12"]\n[env]\nGREETING = "héllo"\n'


def refusal(tmp_path, text):
    path = write(tmp_path / "mine.toml", text)
    with pytest.raises(BadInput) as caught:
        load(str(path))
    finding = caught.value.findings[0]
    assert str(tmp_path) in finding.message
    assert finding.fix
    return f"{finding.message} {finding.fix}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('extends = "cpu"\nrequirments = []', ["`requirments`", "Did you mean `requirements`"]),
        ('extends = "cpu"\n[ops]\ngpus = "off"', ["`ops.gpus`", "Did you mean `gpu`"]),
        ('extends = "cpu"\n[ops]\ngpu = "optinal"', ["`ops.gpu`", "Did you mean `optional`"]),
        ('extends = "cpu"\npython = 3.10', ["`python`", 'python = "3.10"']),
        ('extends = "cpu"\npython = "3"', ["`python`", '"3.11"']),
        ('extends = "cpu"\n[pins]\ntorch = 2.10', ["`pins.torch`", "quotes"]),
        ('extends = "cpu"\n[pins]\ntorch = ">=2"', ["`pins.torch`", "exact"]),
        ('extends = "cpu"\n[pins]\na_b = "1"\na-b = "2"', ["twice"]),
        ('extends = "cpu"\n[pins]\ntorch = "2.13.0"\napt = ["git"]', ["`pins.apt`", "move it above"]),
        ('extends = "cpu"\napt = "git"', ["`apt`", "a list"]),
        ('extends = "cpu"\napt = ["git; rm -rf /"]', ["`apt`", "not a package"]),
        ('extends = "cpu"\napt = ["--allow-unauthenticated"]', ["`apt`", "not a package"]),
        ('extends = "cpu"\nbase = "x\\nRUN true"', ["`base`", "not an image"]),
        ('extends = "cpu"\nrequirements = ["a b"]', ["`requirements`", "not a requirement"]),
        ('extends = "cpu"\nconstraints = ["a @ https://example.org/a.whl"]', ["by URL"]),
        ('extends = "cpu"\nwheels = ["nowhere"]', ["`wheels`", "nowhere"]),
        ('extends = "cpu"\n[env]\nA = "1\\nRUN true"', ["`env.A`", "line break"]),
        ('extends = "cpu"\n[env]\n"A B" = "1"', ["variable's name"]),
        ('extends = "cpu"\n[env]\nA = 1', ["`env.A`", "text"]),
        ('extends = "cpu"\n[env]\nPATH = "/x:$PATH"', ["[paths]"]),
        ('extends = "cpu"\n[waive]\n"host.compile" = ""', ["needs a reason"]),
        ('extends = "cpu"\n[waive]\nhost.user.smoke = "why"', ["`waive.host`", '"host.user.smoke" = ']),
        ('extends = "cpu"\n[pins]\nruamel.yaml = "0.18.6"', ["`pins.ruamel`", '"ruamel.yaml" = ']),
        ('extends = "cpu"\n[selftest]\ntimeout = 0', ["`selftest.timeout`", "seconds"]),
        ('extends = "cpu"\n[selftest]\ntimeout = inf', ["`selftest.timeout`", "seconds"]),
        ('extends = "cpu"\n[selftest.capabilities]\n"device.spda" = true', ["no capability", "`device.sdpa`"]),
        ('extends = "cpu"\n[selftest.tolerances]\nbf16 = 0.1', ["tolerances.bf16`", "Choose from: bfloat16"]),
        ('extends = "cpu"\n[selftest.tolerances]\nfloat16 = 5', ["tolerances.float16`", "0.05"]),
        ('extends = "cpu"\n[selftest.tolerances]\nfloat16 = nan', ["tolerances.float16`", "0.05"]),
        ('extends = "cpu"\n[[when]]\nselftest.tolerances.float32 = -1', ["tolerances.float32`", "0.05"]),
        ('extends = "cpu"\nbootstrap = "bookwurm"', ["Did you mean `bookworm`"]),
        ('extends = "cdua"', ["`extends`", "Did you mean `cuda`"]),
        ('extends = "cpu/torsh"', ["Did you mean `cpu/torch`"]),
        ('extends = "cuda"\nchip = "sm91"', ["`chip`", "sm90"]),
        ('extends = "mine.toml"', ["cycle", "mine.toml -> mine.toml"]),
        ('name = "x"', ["`extends` is missing"]),
        ('extends = "cpu"\nformat = 2\nnew_key = 1', ["format 2", "Upgrade"]),
        ("extends = “cpu”", ["line 1", "typographic"]),
        ('extends = "cpu"\nwheels = ["C:\\wheels"]', ["single quotes"]),
        ('extends = "cpu"\n# caf\xe9'.encode("latin-1"), ["line 2", "UTF-8"]),
        (b"#" * (1024 * 1024 + 1), ["larger than 1 MiB"]),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_input_names_file_key_and_fix(tmp_path, text, expected):
    message = refusal(tmp_path, text)
    assert [part for part in expected if part not in message] == []


def test_extends_is_followed_to_a_stated_depth(tmp_path):
    write(tmp_path / "0.toml", 'extends = "cpu"')
    for number in range(1, 16):
        write(tmp_path / f"{number}.toml", f'extends = "{number - 1}.toml"')
    assert load(str(tmp_path / "14.toml")).vendor.name == "cpu"
    with pytest.raises(BadInput, match="more than 16 files deep"):
        load(str(tmp_path / "15.toml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_as_editors_save_it_reads_as_the_clean_one(tmp_path, encoding, line_end):
    path = tmp_path / "mine.toml"
    clean = load(str(write(path, CLEAN)))
    assert load(str(write(path, CLEAN.replace("\n", line_end).encode(encoding)))) == clean


def test_names_are_taken_in_any_spelling(tmp_path):
    path = write(tmp_path / "mine.toml", 'extends = "CUDA"\nchip = "H100"\n[pins]\nTorch_Vision = "==0.26.0"')
    stack = load(str(path))
    assert (stack.vendor.name, stack.chip, stack.dependencies.pins["torch-vision"]) == ("cuda", "sm90", "0.26.0")


def test_tables_merge_lists_add_and_false_removes(tmp_path):
    write(tmp_path / "team/dist/.keep", "")
    write(tmp_path / "team/base.toml", 'extends = "cuda"\napt = ["git"]\nwheels = ["dist"]\nenv = {A = "1", B = "2"}')
    child = 'extends = "team/base.toml"\napt = ["ffmpeg", "git"]\nenv = {A = false, C = "3"}\npins = {triton = false}'
    stack = load(str(write(tmp_path / "mine.toml", child)))
    assert stack.base.apt == [*load("cuda").base.apt, "git", "ffmpeg"]
    assert stack.dependencies.wheels == [str(tmp_path / "team/dist")]
    assert stack.service.env == {"B": "2", "C": "3"}
    assert stack.dependencies.pins == {"torch": "2.11.0"}
    assert stack.identity.name == "mine"


def test_when_applies_to_its_chips_and_platforms_only(tmp_path):
    text = 'extends = "cuda"\n[[when]]\nchips = ["sm80"]\nplatforms = ["arm64"]\napt = ["extra"]'
    path = str(write(tmp_path / "mine.toml", text))
    applies = {
        (chip, arch): "extra" in load(path, chip=chip, platform=platforms.parse(arch)).base.apt
        for chip in ("sm80", "sm90")
        for arch in ("amd64", "arm64")
    }
    assert [key for key, value in applies.items() if value] == [("sm80", "arm64")]


def test_the_chip_is_the_asked_one_then_the_files_then_the_hosts_then_the_default(tmp_path):
    path = str(write(tmp_path / "mine.toml", 'extends = "cuda"\nchip = "sm86"'))
    assert load(path, chip="sm75", host_chip=lambda _: "sm80").chip == "sm75"
    assert load(path, host_chip=lambda _: "sm80").chip == "sm86"
    assert load("cuda", host_chip=lambda _: "sm80").hardware.chip_origin == "this host's"
    assert (load("cuda").chip, load("cuda").hardware.chip_origin) == ("sm90", "the stack's default")


def test_another_base_is_never_replaced_by_the_parents_bootstrap(tmp_path):
    assert load("cpu").base.bootstrap.suite == "bookworm"
    assert load(str(write(tmp_path / "mine.toml", 'extends = "cpu"\nbase = "my/base:1"'))).base.bootstrap is None


def test_names_that_a_tag_cannot_hold_stay_apart(tmp_path):
    def slug(name):
        return load(str(write(tmp_path / "x.toml", f'extends = "cpu"\nname = "{name}"'))).slug

    assert slug("My Model (v2)") == "my-model-v2"
    assert slug("语音") != slug("视觉")
    assert slug("语音").isascii()
    assert slug("caf\u00e9") == slug("cafe\u0301")


def test_a_requirements_file_is_read_as_pip_would(tmp_path):
    write(tmp_path / "reqs/more.txt", "tqdm\r\n".encode("utf-16"))
    write(tmp_path / "reqs/limits.txt", "numpy<2")
    write(tmp_path / "reqs/app/pyproject.toml", 'project.name = "my-app"')
    lines = [
        "# comment",
        "uvicorn[standard] >= 0.3  # why",
        "colorama; sys_platform == 'win32'",
        "six==1.16.0 \\",
        "    --hash=sha256:00",
        "-r more.txt",
        "--constraint=limits.txt",
        "-e ./app[gpu]",
        "app/",
        "--prefer-binary",
    ]
    write(tmp_path / "reqs/main.txt", "\n".join(lines))
    stack = load(str(write(tmp_path / "mine.toml", 'extends = "cpu"\nrequirement_files = ["reqs/main.txt"]')))
    assert stack.dependencies.requirements["user"] == [
        "uvicorn[standard]>=0.3",
        'colorama; sys_platform == "win32"',
        "six==1.16.0",
        "tqdm",
        "my-app[gpu]",
    ]
    assert stack.dependencies.constraints == ["numpy<2"]
    assert set(stack.dependencies.projects) == {str(tmp_path / "reqs/app")}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-r r.txt", "includes itself"),
        (".[gpu]", "states no name"),
        ("-r gone.txt", "r.txt, line 1"),
        ("--trusted-host example.org", "pip's settings"),
        ("hg+https://example.org/x", "cannot fetch hg+https"),
    ],
)
def test_a_bad_requirements_file_names_the_line(tmp_path, line, expected):
    write(tmp_path / "r.txt", line)
    assert expected in refusal(tmp_path, 'extends = "cpu"\nrequirement_files = ["r.txt"]')


def test_a_base_that_needs_an_sdk_is_refused_without_one(tmp_path):
    assert "no `sdk` is set" in refusal(tmp_path, 'extends = "cpu"\nbase = "example.com/x:{sdk}"')


@pytest.mark.parametrize(("marker", "kept"), [('python_version >= "3.10"', True), ('sys_platform == "win32"', False)])
def test_a_local_project_may_carry_a_marker(tmp_path, marker, kept):
    (tmp_path / "app").mkdir()
    toys.write(tmp_path / "requirements.txt", f"./app ; {marker}")
    stack = load(str(toys.write(tmp_path / "mine.toml", 'extends = "cpu"\nrequirement_files = ["requirements.txt"]')))
    assert stack.dependencies.projects == [str(tmp_path / "app")] * kept


def test_a_requirements_file_that_many_include_is_read_once(tmp_path):
    toys.write(tmp_path / "0.txt", "six")
    for number in range(1, 16):
        toys.write(tmp_path / f"{number}.txt", f"-r {number - 1}.txt\n" * 3)
    stack = load(str(toys.write(tmp_path / "mine.toml", 'extends = "cpu"\nrequirement_files = ["15.txt"]')))
    assert stack.dependencies.requirements["user"] == ["six"]


@pytest.mark.parametrize(
    ("file", "text", "rule"),
    [
        ("torch.toml", "", "stack.name"),
        ("sub/kiln.toml", "", "stack.name"),
        ("mine.toml", 'name = "team/embed"', "stack.name"),
        ("mine.toml", "", None),
    ],
)
def test_what_would_surprise_later_is_a_warning(kiln, tmp_path, file, text, rule):
    run = kiln.json("check", toys.write(tmp_path / file, f'extends = "cpu"\n{text}')).ok()
    assert [finding["rule"] for finding in run.json["findings"]] == [rule] * bool(rule)


def test_a_stack_that_would_be_read_as_the_site_file_is_told_so(kiln, tmp_path):
    run = kiln.json("check", toys.write(tmp_path / "kiln.toml", 'extends = "cpu"'), env={"KILN_CONFIG": None})
    assert (run.status, run.rules) == (2, ["site.is-stack"])


def test_a_child_drops_a_parents_deb_and_a_grandchild_takes_it_back(tmp_path):
    child = write(tmp_path / "child.toml", 'extends = "musa"\napt = ["!g++", "!libmthreads-compute"]')
    assert {*load("musa").base.apt} ^ {*load(str(child)).base.apt} == {"g++", "libmthreads-compute=5.2.0"}
    grandchild = write(tmp_path / "grandchild.toml", 'extends = "child.toml"\napt = ["g++"]')
    assert "g++" in load(str(grandchild)).base.apt
