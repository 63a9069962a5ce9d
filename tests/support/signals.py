"""The state that a signal leaves if it comes just before a blocking call: recorded, with the main thread asleep."""

import os
import time
from pathlib import Path


def send_past_main_thread(process, number):
    main = Path(f"/proc/{process.pid}/task/{process.pid}")
    naps = 0
    while naps < 10:
        assert process.poll() is None
        time.sleep(0.02)
        naps = naps + 1 if "(sleeping)" in (main / "status").read_text() else 0
    # Linux hands a signal to the thread whose id it was sent to.
    os.kill(next(int(thread.name) for thread in main.parent.iterdir() if thread != main), number)
