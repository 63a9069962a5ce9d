"""Runs in each Python process of a server under test, since this folder is then first on PYTHONPATH.

It starts one thread, which sleeps until the self-test asks something. Until then the process is as it would be.
"""

import _socket
import os
import sys
from _thread import start_new_thread  # bound now: gevent replaces it

_HERE = os.path.dirname(__file__)
_ADDRESS = "\0" + os.environ.get("KILN_OBSERVER", "")


def _listen(connection: _socket.socket) -> None:
    try:
        connection.connect(_ADDRESS)
        observer = None
        while question := connection.recv(4096):
            if observer is None:
                import runpy

                observer = runpy.run_path(os.path.join(_HERE, os.pardir, "observer.py"))["Observer"]()
            connection.sendall(observer.answer(question))
    except OSError:
        pass  # the self-test has ended


def _connect() -> None:
    global _connection
    _connection = _socket.socket(_socket.AF_UNIX)
    start_new_thread(_listen, (_connection,))


def _reconnect() -> None:
    _connection.close()
    _connect()


def _run_the_one_that_this_hides() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_connection: _socket.socket
_connect()
os.register_at_fork(after_in_child=_reconnect)
_run_the_one_that_this_hides()
