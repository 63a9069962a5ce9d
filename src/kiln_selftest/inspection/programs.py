"""Programs and optional libraries that code looks for only at run time."""

import re
import shutil
from collections.abc import Iterable

WEBSOCKETS_FIX = 'add "websockets" to `requirements`'

# Programs that Python libraries call, with their packages in Debian and Ubuntu.
_PACKAGES = {
    "ffmpeg": "ffmpeg",
    "ffprobe": "ffmpeg",
    "sox": "sox",
    "flac": "flac",
    "espeak": "espeak",
    "espeak-ng": "espeak-ng",
    "tesseract": "tesseract-ocr",
    "pdfinfo": "poppler-utils",
    "pdftoppm": "poppler-utils",
    "pdftotext": "poppler-utils",
    "soffice": "libreoffice",
    "libreoffice": "libreoffice",
    "pandoc": "pandoc",
    "java": "default-jre-headless",
    "git": "git",
    "curl": "curl",
    "wget": "wget",
}
_LACK = re.compile(r"(?i)(couldn't|could not|cannot|can't|unable to) find|not (be )?(found|installed)|no such file")
_NAME = re.compile(rf"(?i)(?<![\w./-])({'|'.join(_PACKAGES)})(?![\w/-]|\.\w)")
_NO_WEBSOCKETS = "No supported WebSocket library detected"  # uvicorn


def is_known(program: str) -> bool:
    return program in _PACKAGES


def fix_for(program: str) -> str:
    if package := _PACKAGES.get(program):
        return f'add to the stack: apt = ["{package}"]'
    return f"add the package that has {program} to `apt`"


def complaints(lines: Iterable[str]) -> dict[str, str]:
    """Each fix, with the first line of output that calls for it. The image must bear the line out."""
    found: dict[str, str] = {}
    for line in lines:
        names = [name.lower() for name in _NAME.findall(line)] if _LACK.search(line) else []
        fixes = [fix_for(name) for name in names if not shutil.which(name)]
        for fix in [WEBSOCKETS_FIX] if _NO_WEBSOCKETS in line else fixes:
            found.setdefault(fix, line.strip()[:300])
    return found
