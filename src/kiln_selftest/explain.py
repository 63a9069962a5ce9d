"""Turn exceptions, exit statuses and logs into something a person can act on."""

import platform
import re
import signal
import traceback
from pathlib import Path

# Extensions that compilers emit under -march=native, as /proc/cpuinfo spells them.
_OPTIONAL_FLAGS = {
    "x86_64": "sse4_2 avx avx2 fma f16c bmi2 avx512f avx512bw avx512dq avx512vl avx512vbmi avx512_vnni "
    "avx512_bf16 avx512_fp16 avx_vnni amx_tile",
    "aarch64": "atomics asimdhp asimddp bf16 i8mm sve sve2",
}
_HARNESS = re.compile(
    r"/(_pytest|pluggy)/|/kiln_selftest/(runner/(worker|lost_failures|imports/importer)|__main__)\.py"
    r"|<frozen (importlib|runpy)|<string>"
)
_STANDARD_LIBRARY = re.compile(r"/lib/python3\.\d+/(?!\w+-packages/)")
_RAISED_AT = re.compile(r"(.*?\n  at [^\n]*)", re.DOTALL)
_DIED_AT = re.compile(r"([^\n]*\n).*?\n *(?:Current thread|Stack) [^\n]*\n([^\n]*)", re.DOTALL)


def exception(error: BaseException) -> str:
    """The innermost error first, as plugins like to hide it behind advice of their own."""
    innermost = chain_of(error)[-1]
    frames = [f for f in traceback.extract_tb(innermost.__traceback__) if not _HARNESS.search(f.filename)]
    frames = [*(f for f in frames[:-1] if not _STANDARD_LIBRARY.search(f.filename)), *frames[-1:]]
    del frames[1:-5]  # the outermost is the test's own line
    lines = [_describe(innermost)]
    lines += [f"  at {frame.filename}:{frame.lineno} in {frame.name}" for frame in reversed(frames)]
    if innermost is not error:
        lines.append(f"It surfaced as {_describe(error)}")
    return "\n".join(lines)


def chain_of(error: BaseException) -> list[BaseException]:
    """The error, then each that it was raised over."""
    chain = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and inner not in chain:
        chain.append(inner)
    return chain


def cause_in(detail: str) -> str:
    """What the details of two checks share if one cause failed both: the error, and its innermost frame."""
    found = _RAISED_AT.match(detail) or _DIED_AT.match(detail)
    return "".join(found.groups()) if found else detail


def is_missing_backend(error: BaseException) -> bool:
    """How Liger-Kernel says that it has no kernel for a device. By name, as its releases differ."""
    return type(error).__name__ in ("NoImplAvailableError", "ImplNotAvailableError", "NotImplementedError")


def _describe(error: BaseException) -> str:
    text = str(error).strip()
    if len(text) > 3000:
        text = f"{text[:1500]}\n[...]\n{text[-1500:]}"
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def exit_status(status: int, cpuinfo: Path = Path("/proc/cpuinfo")) -> str:
    if status >= 0:
        return f"exited with status {status} before it gave a result"
    try:
        name = signal.Signals(-status).name
    except ValueError:  # real-time signals have no names
        name = f"signal {-status}"
    text = f"died of {name} ({signal.strsignal(-status)})"
    if -status == signal.SIGILL:
        return f"{text}\n{_illegal_instruction(cpuinfo)}"
    if -status == signal.SIGKILL:
        return f"{text}\nThe usual sender is the out-of-memory killer: check the container's memory limit."
    if -status == signal.SIGBUS:
        return f"{text}\nThe usual cause is a full /dev/shm, or a truncated library."
    return text


def _illegal_instruction(cpuinfo: Path) -> str:
    advice = "Rebuild the binary without -march=native, or use a host that has what it needs."
    try:
        found = re.search(r"^(?:flags|Features)\s*:(.*)$", cpuinfo.read_text(), re.MULTILINE)
    except OSError:
        found = None
    if found is None:
        return f"A binary used an instruction that this CPU lacks; its CPU flags are unreadable. {advice}"
    present = found[1].split()
    lacking = [flag for flag in _OPTIONAL_FLAGS.get(platform.machine(), "").split() if flag not in present]
    if not lacking:
        return "This host lacks none of the common CPU flags, so a binary probably trapped on purpose."
    return f"A binary used an instruction that this CPU lacks. Missing CPU flags: {' '.join(lacking)}. {advice}"


def with_output(detail: str, output: str, limit: int = 25) -> str:
    """Append the end of what a process printed, less the frames of the harness."""
    lines = [
        line[:300]
        for line in output.splitlines()
        if line.strip() and not _HARNESS.search(line) and not line.startswith("Extension modules:")
    ]
    if len(lines) > limit:
        # A stack dump starts with its most recent call, so there the beginning is what matters.
        dumps = [n for n, line in enumerate(lines) if line.startswith(("Fatal Python", "Current thread"))]
        start = max(dumps[0] - 5, 0) if dumps else len(lines) - limit
        lines = lines[start : start + limit]
    return "\n".join([detail, "Its output:", *(f"  {line}" for line in lines)]) if lines else detail
