"""Starting a service as a fork of a process that has its libraries loaded. Importing them takes seconds."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress

from tests.support import sabotage

_CONTEXT = multiprocessing.get_context("forkserver")
_SERVICES = ("cli", "learner", "simulator", "llm_labeller", "producer")
_CLASSIFIERS = ("gaussian_process.classifier", "naive_bayes", "centroid", "linear", "forest", "boosting")
_LIBRARIES = (
    # Each fork imports the main module again, and these are the slow parts of the campaign's.
    *(f"tests.support.{name}" for name in ("checker", "deployments", "stream_faults")),
    *(f"labelsieve.learners.classifiers.{name}" for name in _CLASSIFIERS),
    *(f"sklearn.{name}" for name in ("cluster", "ensemble", "feature_extraction.text", "svm")),
    *("labelsieve.learners.learner", "labelsieve.training.encodings", "openai.resources.chat", __name__),
)
_CONTEXT.set_forkserver_preload([*(f"labelsieve_services.{name}" for name in _SERVICES), *_LIBRARIES])


class Fork:
    """As much of Popen as a Process uses."""

    def __init__(self, arguments, env, log_file, group):
        joined, told = _CONTEXT.Pipe(duplex=False)
        self._process = _CONTEXT.Process(target=_run, args=(arguments, env, log_file, group, told))
        self._process.start()
        told.close()
        joined.recv_bytes()  # Killing the group would miss it until then.
        self.pid, self.terminate = self._process.pid, self._process.terminate

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("labelsieve", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _run(arguments, env, log_file, group, told):
    os.setpgid(0, group)
    told.send_bytes(b"")
    with log_file.open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["labelsieve", *arguments]
    sabotage.run()
