"""Running trials on an executor, saving each as it finishes and skipping those already saved."""

import contextlib
import logging
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, as_completed
from pathlib import Path

from budgetrl.base.errors import InputError, missing_extra
from budgetrl.experiments.trials import Record, Trial, run_trial
from budgetrl.simulation.learn import progress_bar
from budgetrl.storage.archive import load_document, save_document


def local_executor(workers: int | None = None) -> Executor:
    """loky's processes can run classes from a script or a notebook, and need no `__main__` guard."""
    import loky

    return loky.get_reusable_executor(
        workers,
        initializer=_leave_ctrl_c_to_the_driver,
        env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )


def _leave_ctrl_c_to_the_driver() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _stop_workers(pool: Executor) -> None:
    """Of a local pool. Any other is the user's to stop."""
    import loky

    if isinstance(pool, loky.ProcessPoolExecutor):
        pool.shutdown(kill_workers=True)


@contextlib.contextmanager
def dask_executor(scheduler: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("a Dask scheduler", "dask") from None
    # Dask logs a traceback when it loses the scheduler, beside our own message.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


def run_all(
    trials: Sequence[Trial], executor: Executor | None, folder: Path | None, progress: bool | None
) -> list[Record]:
    keys = [trial.key() for trial in trials]
    records: dict[str, Record] = {}
    for key in keys if folder else ():
        with contextlib.suppress(InputError):  # What is missing or damaged is run again.
            records[key] = load_document(f"{folder}/{key}.json", "trial")["record"]
    missing = {key: trial for key, trial in zip(keys, trials, strict=True) if key not in records}

    def run(batch: list[str]) -> list[str]:
        """Returns the keys of the trials that were lost with a worker process."""
        pool, lost = executor or local_executor(), []
        futures = {pool.submit(run_trial, missing[key]): key for key in batch}
        try:
            for future in as_completed(futures):
                if future.cancelled() or isinstance(future.exception(), CancelledError):
                    message = "the executor cancelled the runs, as it does when its scheduler is lost."
                    if folder:
                        message += f" The finished runs are in {folder}, and the same call does the rest."
                    raise ConnectionError(message)
                key, error = futures[future], future.exception()
                if isinstance(error, KeyboardInterrupt):
                    raise error
                records[key] = future.result() if error is None else {"error": _describe(error)}
                if isinstance(error, BrokenExecutor):
                    lost.append(key)
                elif folder and error is None:
                    save_document(folder / f"{key}.json", "trial", {"record": records[key]})
                show(len(records))
        except KeyboardInterrupt:
            _stop_workers(pool)
            raise
        finally:
            for future in futures:
                future.cancel()
        return lost

    with progress_bar(len(set(keys)), "runs", progress) as show:
        lost = run(list(missing)) if missing else []
        # A dying process takes the whole local pool along. Alone, only the trial that killed it fails again.
        for key in lost if executor is None else ():
            run([key])
    return [records[key] for key in keys]


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
