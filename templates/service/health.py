"""The image's HEALTHCHECK: kiln-health PORT PATH. It needs no curl, and asks no proxy."""

import sys
from http.client import HTTPConnection, HTTPException


def main(port: str, path: str) -> str | None:
    connection = HTTPConnection("127.0.0.1", int(port))
    try:
        connection.request("GET", path)
        status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        return f"{path} gave no answer: {error}"
    return None if status == 200 else f"{path} answered {status}"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
