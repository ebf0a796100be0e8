"""Handles SIGTERM and SIGINT: the first waits for a checkpoint, and a second exits at once."""

import signal
import threading
import time
from collections.abc import Callable

SIGNALS = signal.SIGTERM, signal.SIGINT
KILL_SIGNAL = getattr(signal, "SIGKILL", signal.SIGTERM)  # on Windows, SIGTERM cannot be handled
# One request can arrive twice, from the terminal or a scheduler and then from a parent process.
DEBOUNCE_SECONDS = 0.2


class Interrupted(SystemExit):
    """Exits with the status of the signal. Lightning's exit status, 0, would indicate success."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


class Signals:
    """A context manager that defers signals, and raises `Interrupted` on exit if one is pending."""

    def __init__(self) -> None:
        self.number = 0  # of the first signal, or 0 if none was received
        self._receive_time = 0.0
        self.before_forced_exit: Callable[[], None] = lambda: None
        self._original_handlers = {number: signal.getsignal(number) for number in SIGNALS}

    def install_handlers(self) -> None:
        """Start deferring signals. Call it after Lightning has installed its own handler."""
        self._set_handlers(dict.fromkeys(SIGNALS, self._handle_signal))

    def _set_handlers(self, handlers: dict[signal.Signals, object]) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)  # type: ignore[arg-type]

    def _handle_signal(self, number: int, frame: object) -> None:
        if not self.number:
            self.number = number
            self._receive_time = time.monotonic()
        elif time.monotonic() - self._receive_time > DEBOUNCE_SECONDS:
            self.before_forced_exit()
            raise Interrupted(number)

    def __enter__(self) -> Signals:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        self._set_handlers(dict(self._original_handlers))
        if self.number and exception_type is None:
            raise Interrupted(self.number)
