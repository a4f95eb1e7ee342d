"""How a command ends when it does not succeed."""

import os
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from mltorch.output.escaping import escape_control_characters, printable
from mltorch.output.files import remove_unfinished
from mltorch.runtime.memory import describe_out_of_memory, is_out_of_memory

BUG_STATUS = 70  # sysexits' "internal software error"
_GRACE_SECONDS = 1.0


@contextmanager
def reported() -> Iterator[None]:
    """What the user can mend is one line on standard error, and exit status 1. Anything else is shown as a bug."""
    warnings.showwarning = _show_warning
    try:
        yield
    except Exception as error:
        if os.environ.get("MLTORCH_TRACEBACK"):
            raise
        if message := _for_the_user(error):
            sys.exit(f"Error: {escape_control_characters(message)}")
        print(escape_control_characters(traceback.format_exc()), end="", file=sys.stderr)
        print("This is a bug in mltorch, and not a fault in your input. Please report it.", file=sys.stderr)
        sys.exit(BUG_STATUS)


def _for_the_user(error: Exception) -> str | None:
    if is_out_of_memory(error):
        return describe_out_of_memory(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    return (str(error) or type(error).__name__) if isinstance(error, ValueError | OSError | ImportError) else None


def _show_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    print(f"{'Note' if category.__name__ == 'DataWarning' else 'Warning'}: {printable(str(message))}", file=sys.stderr)


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """End the process soon after Ctrl-C, even while a base learner's compiled code keeps Python from noticing it."""
    reader, writer = socket.socketpair()

    def watch() -> None:
        with reader:
            while signals := reader.recv(16):
                if signal.SIGINT in signals:
                    time.sleep(_GRACE_SECONDS)
                    remove_unfinished()
                    sys.stderr.write("\x1b[?25h\n" if sys.stderr.isatty() else "")  # a progress bar hid the cursor
                    os._exit(130)

    with writer:
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
