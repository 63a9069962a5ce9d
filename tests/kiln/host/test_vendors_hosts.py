"""Hosts as the vendors' users have them, which differ from the vendors' guides."""

import shutil

import pytest

from kiln.engine import container
from kiln.host import allocate, fit, image_needs, probe
from kiln.host.allocate import DeviceRequest
from kiln.host.fit import Needs
from kiln.host.machine import Folder
from kiln.util import platforms
from support import hosts
from support.small_images import engine_of
from support.toys import write

SYSTEM = f"/usr/lib/{platforms.native().machine}-linux-gnu"


def judged(root, *needs):
    result = fit.assess(probe.local(root), Needs(*needs))
    return result.verdict, [finding.rule for finding in result.findings]


def given(root, *needs, **request):
    return allocate.decide(probe.local(root), Needs(*needs), DeviceRequest(**{"idle_only": True} | request), {})


def cards(root, vendor):
    return probe.local(root).hardware(vendor).cards


@pytest.mark.parametrize("with_bus", [True, False])
@pytest.mark.parametrize(
    ("make", "traits", "needs"),
    [
        (hosts.musa, {"driver": "3.3.8-server", "name": "X10000"}, ("musa", "s5000", "4.3.5")),
        (hosts.musa, {"used": (1428, 1428)}, ("musa", "s5000", "5.2.0")),
        (hosts.musa, {"name": "MTT S80", "used": (662,), "processes": [(0, "/usr/lib/xorg/Xorg")]}, ("musa", "s80")),
        (hosts.ascend, {"chip": "910B4-1"}, ("ascend", "a2")),
        (hosts.ascend, {"chip": "Ascend950PR"}, ("ascend", "950")),
        (hosts.ascend, {"chip": "Ascend950DT"}, ("ascend", "950")),
    ],
)
def test_a_healthy_host_fits_and_its_first_card_is_taken(tmp_path, make, traits, needs, with_bus):
    root = make(tmp_path, **traits)
    if not with_bus:
        shutil.rmtree(root / "sys")
    assert judged(root, *needs) == ("fits", [])
    assert [(card.id, card.chip) for card in given(root, *needs).cards] == [(0, needs[1])]


@pytest.mark.parametrize(
    ("make", "traits", "needs"),
    [
        (hosts.musa, {"name": "MTT Q1"}, ("musa", "s5000")),
        (hosts.ascend, {"chip": "Q1-x"}, ("ascend", "a2")),
        (hosts.nvidia, {"capability": "[N/A]"}, ("cuda", "sm90")),
    ],
)
def test_an_unknown_card_warns_and_goes_to_the_self_test(tmp_path, make, traits, needs):
    root = make(tmp_path, **traits)
    assert judged(root, *needs) == ("caveat", ["host.card-unknown"])
    assert [card.id for card in given(root, *needs, required=True).cards] == [0]
    assert [card.id for card in given(root, *needs, ids=(1,)).cards] == [1]


def test_a_known_card_is_taken_before_an_unknown_one(tmp_path):
    root = hosts.musa(tmp_path, name="MTT Q1")
    tool = root / "usr/bin/mthreads-gmi"
    tool.write_text(tool.read_text().replace("1    MTT Q1", "1    MTT S5000"))
    assert [card.id for card in given(root, "musa", "s5000", idle_only=False).cards] == [1]


@pytest.mark.parametrize(
    ("make", "traits", "needs"),
    [(hosts.musa, {}, ("musa", "s5000")), (hosts.ascend, {"chip": "Ascend950PR"}, ("ascend", "950"))],
)
def test_the_bus_tells_the_chip_when_the_tool_does_not(tmp_path, make, traits, needs):
    root = make(tmp_path, **traits)
    for tool in root.glob("usr/**/bin/*-?mi"):
        tool.unlink()
    assert [(card.name, card.chip) for card in cards(root, needs[0])] == [(None, needs[1])] * 2


def test_a_process_makes_a_card_busy_and_so_does_memory_that_no_listed_process_holds(tmp_path):
    musa = hosts.musa(tmp_path / "musa", used=(111, 70000, 0), processes=[(0, "python serve.py")])
    ascend = hosts.ascend(tmp_path / "ascend", numbers=(0, 1, 2), busy=[0], used={1: 61825})
    for root, vendor in ((musa, "musa"), (ascend, "ascend")):
        assert [card.state for card in cards(root, vendor)] == ["busy", "busy", "idle"]


def test_a_list_of_processes_is_not_read_as_cards(tmp_path):
    root = hosts.ascend(tmp_path, chip="Ascend950PR", numbers=(0, 1, 2), busy=(0, 1))
    assert [(card.name, card.state) for card in cards(root, "ascend")] == [
        ("Ascend950PR", state) for state in ("busy", "busy", "idle")
    ]


def test_a_tool_gets_more_time_for_more_cards(tmp_path, monkeypatch):
    allowed, run = [], Folder.run
    monkeypatch.setattr(Folder, "run", lambda *given: allowed.append(given[2]) or run(*given))
    for count in (1, 16):
        cards(hosts.ascend(tmp_path / str(count), chip="Ascend910", numbers=range(count)), "ascend")
    assert allowed == [8, 64]


def test_a_node_that_some_hosts_do_without_only_warns(tmp_path):
    root = hosts.musa(tmp_path)
    shutil.rmtree(root / "dev/dri")
    assert judged(root, "musa") == ("caveat", ["host.missing-node"])
    assert given(root, "musa").host_config["devices"] == ["/dev/mtgpu.0"]


def test_only_a_950_gets_the_libraries_of_its_bus(tmp_path):
    allocation = given(hosts.ascend(tmp_path / "950", chip="Ascend950DT"), "ascend")
    mounted = {bind.partition(":")[0] for bind in allocation.host_config["binds"]}
    assert {"/usr/lib64/liburma.so.0", "/usr/lib64/urma", "/usr/lib64/libnl-3.so.200", "/lib/route.conf"} <= mounted
    assert "/usr/lib64" in allocation.env["LD_LIBRARY_PATH"].split(":")
    assert allocation.host_config["devices"][-2:] == ["/dev/ummu", "/dev/uburma"]

    a2 = hosts.ascend(tmp_path / "a2")
    write(a2 / "usr/lib64/libnl-3.so.200", "")
    assert "/usr/lib64" not in repr(given(a2, "ascend"))


def test_the_topology_of_950s_is_passed_beside_the_runtime(tmp_path):
    config = given(hosts.runtime(hosts.ascend(tmp_path, chip="Ascend950DT"), "ascend"), "ascend").host_config
    assert [bind.partition(":")[0] for bind in config["binds"]] == [
        "/etc/hixlep",
        "/etc/hccl_rootinfo.json",
        "/lib/route.conf",
    ]


def test_libmusa_is_needed_only_where_no_toolkit_brings_it(tmp_path):
    root = hosts.musa(tmp_path)
    shutil.rmtree(root / "usr/lib")
    assert judged(root, "musa") == ("refused", ["host.missing-library"])
    assert judged(hosts.runtime(root, "mthreads"), "musa") == ("fits", [])


@pytest.mark.parametrize(("driver", "nodes"), [("5.2.0-server", None), ("5.3.0-server", ["/dev/mtgpu.0", "/dev/dri"])])
def test_nodes_are_passed_beside_a_toolkit_that_may_pass_none(tmp_path, driver, nodes):
    config = given(hosts.runtime(hosts.musa(tmp_path, driver), "mthreads"), "musa").host_config
    assert (config["runtime"], config.get("devices")) == ("mthreads", nodes)


@pytest.mark.parametrize("with_toolkit", [False, True])
def test_the_hosts_libmusa_is_found_first_under_every_name(lab, shelf, tmp_path, with_toolkit):
    root = hosts.musa(tmp_path, "3.3.5-server", lib="usr/lib64")
    allocation = given(hosts.runtime(root, "mthreads") if with_toolkit else root, "musa")
    image = shelf.shell(files={f"{SYSTEM}/libmusa.so.4": "", f"{SYSTEM}/libmusa.so.1": "the image's own"})
    folders = ["$LD_LIBRARY_PATH", *[SYSTEM] * (not with_toolkit)]
    paths = [f"{folder}/libmusa.so{end}" for folder in folders for end in ("", ".1", ".4")]
    command = ["sh", "-c", f"cat $LD_LIBRARY_PATH/libdrm_mtgpu.so.1 {' '.join(paths)}"]
    binds = [f"{root}{bind}" for bind in allocation.host_config["binds"]]
    with engine_of(lab) as engine:
        seen = container.capture(
            engine, container.Container(image, command, env=allocation.env, host_config={"binds": binds})
        )
    assert seen.stdout.decode().splitlines()[1:] == ["the host's libmusa.so.4.3.5"] * len(paths)
    assert seen.status == 0


def test_an_ascend_card_that_another_container_has_is_taken_last(lab, shelf, tmp_path):
    root = hosts.ascend(tmp_path, numbers=(40, 41, 42), busy=[41])
    holder = container.Container(shelf.shell(), ["sleep", "60"], env={"ASCEND_VISIBLE_DEVICES": "Ascend910-40"})

    def taken(engine):
        request = DeviceRequest(idle_only=True)
        return [card.id for card in allocate.decide(probe.Host(root, engine), Needs("ascend"), request, {}).cards]

    with engine_of(lab) as engine, container.created(engine, holder) as name:
        assert taken(engine) == [40]
        container.start(engine, name)
        assert taken(engine) == [42]
        hosts.ascend(tmp_path, numbers=(40, 41, 42), busy=[41, 42])
        assert taken(engine) == [40]


def test_the_sdk_of_an_image_whose_torch_is_named_by_date(lab, shelf):
    packages = {"torch-musa": "2.13.0.post1+musa20261110", "torchvision": "0.28.0.post1+musa5.3.0"}
    with engine_of(lab) as engine:
        image = engine.require_image(shelf.shell())
    needs = image_needs.needs_of(image, image_needs.Python("python3", (3, 12), True, "", packages, {}))
    assert (needs.vendor, needs.sdk) == ("musa", "5.3.0")
