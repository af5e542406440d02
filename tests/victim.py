"""Run a dist-lp command, and harm it at a chosen moment.

    victim.py HARM MOMENT N ARGUMENT...

HARM is a signal's name. As from a terminal, the signal goes to the whole process group, which this
process must lead. Or it is `worker`, which kills one of the workers, or `halo`: every worker gets a
share of the rows from the phase MOMENT on, and one of them dies in place of sending its Nth halo.
MOMENT is `phase`: on entering the Nth phase; `change`: just before the Nth file is published or
deleted; `publish`: likewise, without deletions; or a phase's name: after the Nth step of it.
"""

import itertools
import os
import signal
import sys
from contextlib import contextmanager

from dist_lp.cli import main
from dist_lp.progress import Display, display

_EVENTS = {"publish": ("os.link", "os.rename"), "change": ("os.link", "os.rename", "os.remove")}


def strike(harm):
    print("struck", file=sys.stderr, flush=True)
    if harm == "worker":
        from distributed import Client

        os.kill(max(Client.current().run(os.getpid).values()), signal.SIGKILL)
    else:
        os.killpg(os.getpid(), signal.Signals[harm])


def die_at_halo(number):
    from dist_lp.propagation.halo import Halo

    send, counter = Halo.send, itertools.count(1)

    def send_or_die(halo, *rows):
        if next(counter) == number:
            print("struck", file=sys.stderr, flush=True)
            signal.raise_signal(signal.SIGKILL)
        return send(halo, *rows)

    Halo.send = send_or_die


def plant_in_halo(number):
    from distributed import Client

    from dist_lp.propagation import engine, shares

    shares.SHARE_ENTRIES, client = 1, Client.current()
    engine.most_teams = lambda columns: 1
    client.run(die_at_halo, number, workers=[max(client.nthreads())])


def run(harm, moment, number, *arguments):
    counter = itertools.count(1)

    def reach(kind):
        if harm == "halo":
            if kind == f"{moment} begins" and next(counter) == 1:
                plant_in_halo(int(number))
        elif kind == moment and next(counter) == int(number):
            strike(harm)

    class Watching(Display):
        @contextmanager
        def phase(self, name, total):
            reach("phase")
            reach(f"{name} begins")
            yield lambda: reach(name)

    def audit(event, details):
        if event in _EVENTS.get(moment, ()) and "__pycache__" not in str(details[0]):
            reach(moment)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    sys.addaudithook(audit)
    display.set(Watching())
    main(arguments)


def _in_fork(function, arguments, environment):
    os.setpgid(0, 0)
    os.environ.clear()
    os.environ.update(environment)
    function(*arguments)


def forked(function, *arguments):
    """Start a process with this one's environment. As a fork, it is spared the imports."""
    from tests.services import forking

    process = forking().Process(target=_in_fork, args=(function, arguments, dict(os.environ)))
    process.start()
    return process


def killed(moment, number, *arguments):
    """Return the exit status of a command that gets SIGKILL."""
    process = forked(run, "SIGKILL", moment, number, *map(str, arguments))
    process.join(300)
    return process.exitcode


if __name__ == "__main__":
    run(*sys.argv[1:])
