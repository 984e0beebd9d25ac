"""Runs cells with nbgrader's executor, and outlives those that loop, fill the memory or crash the kernel.

This guards against accidents. It is no sandbox: the code has all the rights of whoever runs it.
"""

import asyncio
import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError
from nbformat.v4 import new_code_cell, new_notebook
from nbgrader.preprocessors import Execute

MEMORY = 2 << 30
SLOWEST_IMPORT = 120  # seconds
PATIENCE = 5  # a cell that waits, and so uses no processor time, gets this many times its limit by the clock
# Nobody reads the output, and a forgotten `!pip install` must not change the grader's environment.
PREAMBLE = """\
import os, sys
sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8")
get_ipython().system = lambda command: None
get_ipython().ask_exit = lambda: None
"""


def executor(stack: contextlib.ExitStack, **variables: str) -> Execute:
    """A new kernel of this very Python in an empty folder, on one thread and without personal settings."""
    folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    variables |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1") | {
        "IPYTHONDIR": folder,
        "ATTRLIB_PROGRESS": "0",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    }
    client = Execute(timeout=None, record_timing=False, shutdown_kernel="immediate")
    client.log.setLevel("CRITICAL")  # a dead kernel is reported as a note
    client.km = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    streams = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    stack.enter_context(
        client.setup_kernel(cwd=folder, env=os.environ | variables, cleanup_kc=True, **streams)
    )
    return client


class Kernel(contextlib.ExitStack):
    """Runs `setup`, then cells in `folder`. After a crash, a new kernel repeats the cells that ended."""

    def __init__(self, setup: Sequence[str], folder: Path, limit: float, seed: int) -> None:
        super().__init__()
        self._setup = [PREAMBLE, *setup, f"__import__('os').chdir({str(folder)!r})"]
        self._limit, self._seed = limit, seed
        self._client: Any = None
        self._ended: list[str] = []

    def run(self, code: str) -> str:
        """What went wrong with a cell. It is empty if all went well."""
        if self._client is None:
            self._client = executor(self, ATTRLIB_COURSE_SEED=str(self._seed))
            for step in self._setup:
                if problem := self._run(step, SLOWEST_IMPORT):
                    raise ValueError(
                        f"The assignment's own code {problem}. Run `make install`, and try again."
                    )
            for step in self._ended:
                self._run(step, self._limit)
                if self._client is None:
                    return "could not run: an earlier cell failed when it was repeated"
        if not is_stop(problem := self._run(code, self._limit)):
            self._ended.append(code)
        return problem

    def _run(self, code: str, limit: float) -> str:
        cell, self._stop = new_code_cell(code), ""
        self._client.nb = new_notebook(cells=[cell])
        try:
            run_sync(self._watched)(cell, limit)
        except DeadKernelError:
            self.close()
            self._client = None
            return self._stop or "crashed the kernel"
        errors = (f"raised {x.ename}: {x.evalue.strip()}" for x in cell.outputs if x.output_type == "error")
        return self._stop or next(errors, "").removesuffix(": ")

    async def _watched(self, cell: Any, limit: float) -> None:
        """nbgrader's own limit goes by the clock, which would let a busy machine take marks away."""
        manager, began, spent = self._client.km, time.monotonic(), self._usage()[0]
        running, deadline = asyncio.ensure_future(self._client.async_execute_cell(cell, 0)), float("inf")
        while not (await asyncio.wait([running], timeout=0.25))[0]:
            (seconds, memory), now = self._usage(), time.monotonic()
            if memory > MEMORY or now > deadline:
                self._stop = self._stop or f"was stopped for using over {MEMORY >> 30} GiB"
                await manager.provisioner.kill()
                break
            if not self._stop and (seconds - spent > limit or now - began > PATIENCE * limit):
                self._stop, deadline = f"was stopped after {limit:g} s: an endless loop, or too slow", now + 5
                await manager.interrupt_kernel()
        await running

    def _usage(self) -> tuple[float, int]:
        """Processor seconds and bytes, with those of child processes."""
        try:
            process = psutil.Process(self._client.km.provisioner.pid)
            family = [process, *process.children(recursive=True)]
            return sum(sum(p.cpu_times()[:2]) for p in family), sum(p.memory_info().rss for p in family)
        except psutil.Error:
            return 0, 0


def is_stop(problem: str) -> bool:
    """Whether the cell failed to end by itself, with or without an error."""
    return bool(problem) and not problem.startswith("raised")
