"""Runs a program so that, to its caller and to itself, this process might as well not be there."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import subprocess

_PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGXCPU,
}
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_WITNESS_SECONDS = 0.05

_prctl = ctypes.CDLL(None).prctl


def run_child(command: list[str], environment: dict[str, str], stdout: int | None = None) -> int:
    """Returns the exit status, or minus the signal. Signals stay blocked, to let us finish."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    awaited = _PASSED_ON | {signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def prepare() -> None:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # the one signal that cannot be passed on
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    witness = _Witness()
    try:
        child = subprocess.Popen(
            command, stdout=stdout, env=environment, close_fds=False, preexec_fn=prepare
        )
        while child.poll() is None:
            number = signal.sigwait(awaited)
            if number == signal.SIGCHLD:
                continue
            if not witness.got(number) or os.getpgid(child.pid) != os.getpgrp():
                child.send_signal(number)
        return child.returncode
    finally:
        witness.dismiss()


def end_like(status: int) -> int:
    """Ends this process as the child ended: returns its status, or dies of the same signal."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would replace the program's
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
    os.kill(os.getpid(), -status)
    return 128 - status


class _Witness:
    """An idle process in our group, which tells whether a signal went to the whole group.

    Ctrl-C, mpirun and SLURM signal the program along with us; passing that on would deliver it
    twice. `kill` signals us alone. Nothing in the signal itself tells the two apart.
    """

    def __init__(self) -> None:
        questions, self._ask = os.pipe()
        self._answers, answer = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                _prctl(_PR_SET_NAME, b"signal-witness")  # so that `pkill memtrace` passes it by
                os.close(self._ask)
                while number := os.read(questions, 1):
                    got = signal.sigtimedwait(list(number), _WITNESS_SECONDS) is not None
                    os.write(answer, bytes([got]))
            finally:
                os._exit(0)
        os.close(questions)
        os.close(answer)

    def got(self, number: int) -> bool:
        try:
            os.write(self._ask, bytes([number]))
        except BrokenPipeError:
            return False
        return os.read(self._answers, 1) == b"\1"

    def dismiss(self) -> None:
        os.close(self._ask)
        os.close(self._answers)
        os.waitpid(self._pid, 0)
