"""The signals that ask a job to end."""

import signal

# From Ctrl-C, `kill`, a dropped terminal, and the warnings of batch systems. Windows has only the first two.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
STOP_SIGNALS = tuple(getattr(signal, name) for name in _NAMES if hasattr(signal, name))
