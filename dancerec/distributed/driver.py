"""Runs a job as a Ray driver in a process of its own, as `ray job submit` does.

Ray takes over the output, the signals and the environment of the process that calls it, and parts
of it work only on the main thread. So the caller only waits here, and passes on the job's log.
"""

import importlib
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from dancerec.errors import DancerecError

CALLERS_RUNTIME_ENV = "DANCEREC_RAY_RUNTIME_ENV"
_STOP_SECONDS = 60


def call_in_driver(function: str, /, *arguments: Any, **options: Any) -> Any:
    """Calls `module:name` there, and returns or raises what it does. Ctrl-C stops it."""
    near, far = Pipe()
    with near, tempfile.TemporaryFile() as output:
        with far:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(far.fileno())],
                pass_fds=[far.fileno()],
                env=os.environ | _environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,  # so that Ctrl-C reaches it once, from here
            )
        try:
            near.send((function, arguments, options))
            outcome = _relay_log(near)
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)
            _relay_log(near, _STOP_SECONDS)
            raise
        finally:
            near.close()  # it ends itself when it sees this
            process.wait()
        output.seek(0)
        last_words = output.read()[-2000:].decode(errors="replace").strip()
    if outcome is None:
        raise DancerecError(
            f"The job's process died (status {process.returncode}), perhaps for lack of memory. "
            f"Run the same command to resume.\n{last_words}".strip()
        )
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]


def _environment() -> dict[str, str]:
    environment = {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        # Otherwise any call that outlives `connect` would start a cluster of its own, unguarded.
        "RAY_ENABLE_AUTO_CONNECT": "0",
    }
    callers_ray: Any = sys.modules.get("ray")
    if callers_ray and callers_ray.is_initialized():
        context = callers_ray.get_runtime_context()
        environment["RAY_ADDRESS"] = context.gcs_address
        # A submitted job's runtime environment is inherited, and may not be given twice.
        is_submitted = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
        environment[CALLERS_RUNTIME_ENV] = json.dumps({} if is_submitted else context.runtime_env)
    return environment


def _relay_log(connection: Connection, seconds: float | None = None) -> list[Any] | None:
    """Returns the job's outcome in a list, or None if it gave none."""
    with suppress(EOFError, ConnectionError):
        while connection.poll(seconds):
            message = connection.recv()
            if not isinstance(message, logging.LogRecord):
                return message
            if (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                logger.handle(message)
    return None


def _serve(connection: Connection) -> None:
    function, arguments, options = connection.recv()

    def end_with_the_caller() -> None:
        connection.poll(None)
        os.killpg(0, signal.SIGKILL)  # with any private cluster

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            record.msg, record.args = record.getMessage(), None
            connection.send(record)

    threading.Thread(target=end_with_the_caller, daemon=True).start()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    logger, relay = logging.getLogger("dancerec"), Relay()
    logger.handlers, logger.propagate = [relay], False
    logger.setLevel(logging.DEBUG)
    try:
        module, _, name = function.partition(":")
        outcome = getattr(importlib.import_module(module), name)(*arguments, **options)
    except (DancerecError, KeyboardInterrupt) as error:
        outcome = error
    except Exception:
        outcome = RuntimeError(f"A fault in dancerec stopped the job.\n{traceback.format_exc()}")
    logger.handlers = []
    connection.send([outcome])


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
