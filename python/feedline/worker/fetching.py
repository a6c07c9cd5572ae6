"""The ways to get a task's samples from a map-style dataset to the collator, on one thread."""

from collections.abc import Callable
from time import monotonic
from typing import Any

import numpy as np

from feedline import _core
from feedline.base import Phase, reports
from feedline.model import Generators, Job
from feedline.model.job import Reader
from feedline.model.messages import Fetch, Notice
from feedline.worker.collator import Collator, OnError
from feedline.worker.source import Tell

# A result of __getitems__ that is longer than this is taken for samples, not for a batch's fields.
_MOST_FIELDS = 8


class OneByOne:
    """Indexes the dataset for each sample, as stock does. The other ways give the same samples."""

    def __init__(
        self,
        reader: Reader,
        collator: Collator,
        status: _core.Status,
        tell: Tell,
        spoiled: Callable[[], bool],
    ) -> None:
        """`spoiled` says whether samples that were loaded together must be loaded again."""
        self._reader, self._collator, self._status = reader, collator, status
        self._tell, self._spoiled = tell, spoiled

    def gather(self, task: Fetch, on_error: OnError) -> None:
        self._collator.fetch(self._reader.samples, list(task.indices), on_error)

    def close(self) -> None:
        """The worker is about to end."""


class Batched(OneByOne):
    """Asks for a whole batch at once. If that fails, loading one by one finds the bad sample."""

    _trusted = True  # until __getitems__ has been seen to disagree with __getitem__

    def __init__(self, job: Job, *parts: Any) -> None:
        super().__init__(*parts)
        held = {} if job.options.seed is None else job.named_generators
        self._generators = Generators(job.framework, held)
        self._before: dict[str, Any] = {}
        # Worker threads share the generators, so one must not take back the draws of the others.
        self._rewinds = not (job.options.in_threads and job.policy.workers > 1)

    def gather(self, task: Fetch, on_error: OnError) -> None:
        indices, started, problem = list(task.indices), monotonic(), None
        if self._trusted and indices:
            self._status.phase = Phase.FETCH_BATCH
            try:
                samples = self._load(indices)
                if _are_samples(samples, len(indices)):
                    return self._collator.collect(samples, indices, None, monotonic() - started)
            except Exception as error:
                if self._status.phase != Phase.FETCH_BATCH:
                    raise  # the samples have come, and cannot be collated
                problem = f"raised {reports.with_type(error)} where no single sample fails"
            problem = problem or "does not give a list with one sample for each index"
            self._generators.set(self._before)  # so that the samples draw what they do in stock
        super().gather(task, on_error)
        if problem and self._collator.count == len(indices):
            self._trusted = False
            self._tell(Notice(reports.getitems_set_aside(problem)))
        return None

    def _load(self, indices: list[Any]) -> Any:
        assert self._reader.many is not None
        while True:
            self._before = self._generators.get() if self._rewinds else {}
            samples = self._reader.many(indices.copy())  # it may sort them in place
            if not self._spoiled():
                return samples


def _are_samples(result: Any, count: int) -> bool:
    """Datasets written for PyTorch may return a batch that is already collated: (x, y)."""
    if not isinstance(result, list | tuple | np.ndarray) or len(result) != count:
        return False
    if type(result) is np.ndarray or count > _MOST_FIELDS:
        return True
    # A collated batch with as many fields as samples looks like a list of samples, unless it is a
    # tuple or its fields differ in shape or type.
    forms = {
        (tuple(getattr(each, "shape", ())), str(getattr(each, "dtype", ""))) for each in result
    }
    all_of_that_length = all(shape[:1] == (count,) for shape, _ in forms)
    return not (all_of_that_length and (len(forms) > 1 or isinstance(result, tuple)))
