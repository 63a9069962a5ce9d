"""The usual cures for the usual reasons why a package does not load."""

import re
from collections.abc import Iterable

from kiln_selftest.inspection import installed, modules
from kiln_selftest.inspection.installed import Package
from kiln_selftest.manifest import Manifest

OTHER_TORCH = "it was built against another torch or SDK: install the build made for this one"

# By torch's name for the device: the toolkit's name, and its libraries.
_TOOLKITS = {
    "cuda": (
        "CUDA",
        r"lib(cu(da|dart|dnn|blas|fft|file|pti|rand|solver|sparse)\w*|n(v|ccl|pp)[\w-]*|\w+_cuda)\.",
    ),
    "hip": ("ROCm", r"lib(amdhip64|hip\w+|roc\w+|\w+_hip)\."),
    "musa": ("MUSA", r"libmu(sa|sart|blas|dnn|pti)\w*\."),
    "npu": ("CANN", r"lib(ascend\w+|hccl|atb)\."),
}
_DESKTOP = re.compile(r"lib(GL|glib|gthread|xcb|X11)\b")
_NUMPY_1 = re.compile(
    r"numpy\.(dtype|ndarray|ufunc) size changed|compiled using NumPy 1\.x|_ARRAY_API not found"
    r"|numpy\.core\.\w+ failed to import|removed in the NumPy 2\.0"
    r"|from 'numpy[.']|module 'numpy[\w.]*' has no attribute"
)
_BY_WORDS = {
    r"No module named 'pkg_resources'": 'setuptools 82 dropped pkg_resources: add "setuptools<82" to `requirements`',
    r"No module named 'distutils'": 'Python 3.12 dropped distutils: add "setuptools" to `requirements`',
    r"Descriptors can ?not (not )?be created directly": (
        'its code was generated for an older protobuf: upgrade it, or add constraints = ["protobuf<3.21"]'
    ),
    r"static TLS block": (
        "the libraries need more static TLS than glibc keeps spare: "
        'add under [env]: GLIBC_TUNABLES = "glibc.rtld.optional_static_tls=65536"'
    ),
    r"undefined symbol: \w*(3c10|2at|5torch|aoti_torch)|operator \w+::\w+ does not exist": OTHER_TORCH,
    r"version `(GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found": "its wheel is for a newer base: take an older release of it",
}
_LACKING = re.compile(r"cannot import name '\w+' from '([\w.]+)'|module '([\w.]+)' has no attribute")


def foreign_toolkit(library: str, manifest: Manifest) -> str | None:
    """The GPU toolkit that a library belongs to, unless that is the stack's own."""
    others = (toolkit for device, toolkit in _TOOLKITS.items() if device != manifest.device)
    return next((name for name, pattern in others if re.match(pattern, library)), None)


def system_libraries(libraries: Iterable[str]) -> list[str]:
    """Those that the base's archive may have."""
    toolkits = [pattern for _, pattern in _TOOLKITS.values()]
    return sorted({name for name in libraries if name and not any(re.match(each, name) for each in toolkits)})


def for_libraries(libraries: list[str], packages: list[str], manifest: Manifest) -> list[str]:
    if toolkit := next(filter(None, (foreign_toolkit(name, manifest) for name in libraries)), None):
        return [for_wrong_device(packages[0], toolkit, manifest)]
    if not libraries:
        return []
    if not system_libraries(libraries):
        return ["require the wheel that has the library, or name its folder under [paths] LD_LIBRARY_PATH"]
    fixes = ["add the library's package to `apt`, or name its folder under [paths] LD_LIBRARY_PATH"]
    for name in {"opencv-python", "opencv-contrib-python"}.intersection(packages):
        if any(map(_DESKTOP.match, libraries)):
            is_direct = name in (manifest.asked_for or [name])
            how = f"in place of {name}" if is_direct else f'and add provides = {{ {name}-headless = "{name}" }}'
            fixes.append(f"or require {name}-headless {how}")
    return fixes


def for_wrong_device(name: str, toolkit: str, manifest: Manifest) -> str:
    stack = manifest.device.upper()
    return f"{name} is a {toolkit} wheel in a {stack} stack: require its {stack} build, or build for {toolkit}"


def for_error(said: str, missing_module: str | None, package: Package | None, manifest: Manifest) -> str | None:
    """`said` is all that a failed import of `package` raised and printed."""
    if cure := for_excluded(missing_module, manifest):
        return cure
    name, numpy = package.name if package else "the package", installed.packages().get("numpy")
    if numpy and installed.satisfies(numpy.version, ">=2") and _NUMPY_1.search(said):
        return f'{name} was made for numpy 1, and this is {numpy}: upgrade {name}, or add constraints = ["numpy<2"]'
    if cure := next((cure for words, cure in _BY_WORDS.items() if re.search(words, said)), None):
        return cure
    lacking = _LACKING.search(said)
    module = missing_module or (lacking and (lacking[1] or lacking[2]))
    provider = modules.provider_of(module) if module else None
    if provider and provider is not package:
        series = re.match(r"([01]\.)?\d+", provider.version)
        return (
            f"{name} does not work with {provider}: upgrade {name}, or hold {provider.name} back, "
            f'starting with constraints = ["{provider.name}<{series[0] if series else provider.version}"]'
        )
    if missing_module and provider:
        return f"the wheel of {provider} has no {missing_module}: correct the name, or package that module"
    if missing_module and package and (extra := extra_with(missing_module, package)):
        return f"require {package.name}[{extra}], which brings {missing_module}"
    return f"add the package that has {missing_module} to `requirements`" if missing_module else None


def for_excluded(module: str | None, manifest: Manifest) -> str | None:
    names = (name for name in manifest.exclude if module and modules.resembles(name, module))
    return next((f"{name} is needed after all: take it out of `exclude`" for name in names), None)


def extra_with(module: str, package: Package) -> str | None:
    """The smallest of a package's extras that seems to bring a module."""
    extras = package.absent_extras()
    fitting = [extra for extra, names in extras.items() if any(modules.resembles(name, module) for name in names)]
    return min(fitting, key=lambda extra: len(extras[extra]), default=None)
