"""The keys of a stack file. What else kiln does with a key is said here too, by its traits:

path      its values are paths on the host: checked and made absolute
packages  its names are those of packages, and are put in their standard form
replaces  the list replaces the parent's, where others add to it
of_vendor it holds for any image of the vendor, kiln's or not
"""

from typing import Annotated, Literal

from kiln.stack.answers import Answers
from kiln.stack.audit import Policy
from kiln.stack.rule_schema import Rule
from kiln.stack.service import Download, ImageConfig, Model, Serve, Step, Warm
from kiln.util.toml import Table, key

FORMAT = 1
PUBLIC = "public"  # the logical index of everything that is not bound elsewhere
CHECK_PREFIXES = ("image.", "host.", "device.", "serve.")  # of the self-test's ids, which a stack may waive too
# These may be waived as `id[package]`.
PACKAGE_CHECKS = ("image.records", "image.ownership", "image.requirements", "image.libraries", "image.symbols")
DTYPES = ("float32", "float16", "bfloat16")  # that the self-test has a tolerance for


Lines = list[str]
Entries = dict[str, str | bool]  # `false` removes the parent's entry


class Ops(Table):
    gpu: Annotated[Literal["required", "optional", "off"], key("Whether to compile the GPU kernels.")] = "off"
    requirements: Annotated[Lines, key("Build tools for the ops stage only.")] = []


class Selftest(Table):
    device: Annotated[str | None, key("torch's name for the device.", of_vendor=True)] = None
    plugin: Annotated[str | None, key("The module that adds that device to torch.", of_vendor=True)] = None
    imports: Annotated[Lines, key("Modules that must import.")] = []
    device_imports: Annotated[Lines, key("Modules that import only with a card.", of_vendor=True)] = []
    driver_libraries: Annotated[Lines, key("Patterns of the libraries that a host supplies.", of_vendor=True)] = []
    driver_stubs: Annotated[Lines, key("Folders of the SDK's stubs for those libraries.", of_vendor=True)] = []
    optional_binaries: Annotated[dict[str, str], key("Binaries that need not load, and why.", of_vendor=True)] = {}
    programs: Annotated[Lines, key("Programs that must be on PATH.")] = []
    triton_backend: Annotated[str | None, key("The backend that Triton must have.", of_vendor=True)] = None
    collective_backend: Annotated[str | None, key("The torch.distributed backend to test.", of_vendor=True)] = None
    tolerances: Annotated[dict[str, float], key("Allowed relative error, by dtype.", of_vendor=True)] = {}
    capabilities: Annotated[
        dict[str, bool], key("A check's id: true if the card must be capable of it, false if it need not be.")
    ] = {}
    timeout: Annotated[float | None, key("Seconds that one check may take. Default: 300.")] = None


class Build(Table):
    env: Annotated[dict[str, str], key("Variables for its build.")] = {}
    config_settings: Annotated[Lines, key("KEY=VALUE for its build backend, as pip's --config-settings.")] = []
    requirements: Annotated[Lines, key("Build tools beyond those that it declares.")] = []
    inputs: Annotated[dict[str, str], key("A folder of its tree, with the git or archive URL that fills it.")] = {}

    def __post_init__(self) -> None:
        if not all("=" in each[1:] for each in self.config_settings):
            raise ValueError("each of `config_settings` is KEY=VALUE")
        if any(path.startswith("/") or {"", ".", ".."} & set(path.rstrip("/").split("/")) for path in self.inputs):
            raise ValueError("each of `inputs` is a folder inside the source, as in third_party/cutlass")


class RequirementFile(Table):
    path: Annotated[str, key("The file.")]
    extras: Annotated[Lines, key("For a lock: the project's extras to install.")] = []
    package: Annotated[str | None, key("For a uv.lock: the workspace member to install. Default: the root.")] = None


class Settings(Table):
    """What a file, or one of its [[when]] tables, can set."""

    base: Annotated[str | None, key("The base image. {sdk}, {python} and {chip} are filled in.")] = None
    adopt: Annotated[bool, key("The base is a finished image, whose packages stay as they are.")] = False
    bootstrap: Annotated[str | None, key("The Debian release to build where no registry has the base.")] = None
    sdk: Annotated[str | None, key("The version of the vendor's SDK.")] = None
    python: Annotated[str | None, key('The Python release, as in "3.12". kiln adds it if the base lacks it.')] = None
    env_scripts: Annotated[Lines, key("Scripts in the base whose variables become ENV.")] = []
    apt: Annotated[Lines, key("Debian packages, as name or name=version. !name drops a parent's.")] = []
    compiler_apt: Annotated[
        Lines, key("Those of `apt` that `image.compiler = false` leaves out. If none, it is refused.", replaces=True)
    ] = []
    requirements: Annotated[Lines, key("Python requirements, as pip takes them: git and URLs too.")] = []
    requirement_files: Annotated[
        list[str | RequirementFile],
        key("requirements.txt, uv.lock, poetry.lock or pylock.toml: each a `path`, or a table."),
    ] = []
    constraints: Annotated[Lines, key("Bounds that apply if something requires the package.")] = []
    overrides: Annotated[Lines, key("Replace what packages ask for.")] = []
    exclude: Annotated[Lines, key("Packages that are never installed, whatever requires them.")] = []
    wheels: Annotated[Lines, key("Folders of wheels or sdists, used before any index.", path="folder")] = []
    projects: Annotated[Lines, key("Project folders or sdists to build and install.", path="file or folder")] = []
    tests: Annotated[Lines, key("pytest files or folders that must pass in the image.", path="file or folder")] = []
    kernels: Annotated[Lines, key("Triton kernels to plan for the chip.", path="file or folder")] = []
    skip_bytecode: Annotated[Lines, key("Patterns of modules that get no bytecode; !pattern takes some back.")] = []
    leave_out: Annotated[Lines, key("Patterns of wheels' files that are not installed; !pattern takes some back.")] = []
    strip: Annotated[Lines, key("Patterns of libraries that lose their debugging symbols; !pattern keeps some.")] = []
    pins: Annotated[Entries, key("Exact versions that nothing can displace.", packages=True)] = {}
    pin_index: Annotated[Entries, key("The logical index of each pin. Default: public.", packages=True)] = {}
    provides: Annotated[Entries, key('a = "b": a stands in for b, which is left out.', packages=True)] = {}
    overlays: Annotated[Entries, key('a = "b": a may replace the files of b.', packages=True)] = {}
    env: Annotated[Entries, key("Environment variables, taken literally.")] = {}
    paths: Annotated[dict[str, Lines], key("Folders to put in front of a search path, such as PATH.")] = {}
    waive: Annotated[dict[str, str], key("The id of a rule or check, with the reason why it may fail.")] = {}
    rules: Annotated[list[Rule], key("Rules of your own on which versions go together.")] = []
    ops: Annotated[Ops, key("How kiln_compat's ops are compiled.")] = Ops()
    selftest: Annotated[Selftest, key("What the self-test expects.")] = Selftest()
    audit: Annotated[Policy, key("Which known vulnerabilities keep an image from its tag.")] = Policy()
    build: Annotated[dict[str, Build], key("How a package is built from source, by its name.", packages=True)] = {}
    patches: Annotated[
        dict[str, Lines], key("Unified diffs over a package, by its name.", packages=True, path="file")
    ] = {}
    image: Annotated[ImageConfig, key("The image's name, user and command.")] = ImageConfig()
    files: Annotated[
        dict[str, str | bool | Download], key("A path in the image, with the file, folder or URL to put there.")
    ] = {}
    ignore_file: Annotated[
        str | None, key("A file to read in place of the .dockerignore beside the stack.", path="file")
    ] = None
    follow_links: Annotated[
        Lines, key("Places outside a copied folder to which its links may lead.", path="file or folder")
    ] = []
    models: Annotated[dict[str, str | bool | Model], key("Models by name: each a `source`, or a table.")] = {}
    steps: Annotated[list[Step], key("Commands to run after packages, models and files are in place.")] = []
    serve: Annotated[Serve | None, key("How the image's server starts.")] = None
    answers: Annotated[Answers | None, key("Hold the default server to its recorded answers.")] = None
    warm: Annotated[Warm | None, key("Run the service once at build time, and keep what it compiles.")] = None


class When(Settings):
    """Settings for some vendors, chips or platforms only."""

    vendors: Annotated[Lines, key("The vendors that this table is for.")] = []
    chips: Annotated[Lines, key("The chips that this table is for.")] = []
    platforms: Annotated[Lines, key("The platforms that this table is for.")] = []


class StackFile(Settings):
    """What goes into an image. Tables merge over the parent's, and lists add to it."""

    format: Annotated[int, key("The file's format.")] = FORMAT
    extends: Annotated[str | None, key("The parent: a vendor, vendor/name, or another file.")] = None
    name: Annotated[str | None, key("Starts the image's tags. Default: the file's stem.")] = None
    description: Annotated[str, key("Becomes the image's description label.")] = ""
    tested: Annotated[Literal["untested", "rehearsed", "built", "hardware"], key("Shown by `kiln list`.")] = "untested"
    chip: Annotated[str | None, key("The chip to build for, unless --chip is given. Default: the host's.")] = None
    chips: Annotated[Lines, key("The chips that the stack supports. Replaces the parent's.")] = []
    platforms: Annotated[Lines, key("The platforms that the stack supports. Replaces the parent's.")] = []
    when: Annotated[list[When], key("Settings for some vendors, chips or platforms only.")] = []
