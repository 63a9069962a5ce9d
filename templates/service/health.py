"""The image's HEALTHCHECK: kiln-health PORT PATH, or PORT tcp. It needs no curl, and asks no proxy."""

import sys
from http.client import HTTPConnection, HTTPException


def main(port: str, path: str) -> str | None:
    connection = HTTPConnection("127.0.0.1", int(port))
    try:
        if path == "tcp":
            connection.connect()
            return None
        connection.request("GET", path)
        response = connection.getresponse()
        response.read()  # or the server would log a broken pipe
    except (OSError, HTTPException) as error:
        return f"{path} gave no answer: {error}"
    return None if response.status // 100 == 2 else f"{path} answered {response.status}"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
