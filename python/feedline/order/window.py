"""How many tasks an epoch keeps in flight."""

import math

from feedline.model import Policy
from feedline.model.messages import Fetch


class Window:
    """Starts at the policy's depth, and widens where the batches turn out to be small."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.depth = self._for_samples = self._for_bytes = policy.depth
        self._tasks = self._samples = 0
        self._largest_bytes = 1.0

    def note_task(self, task: Fetch) -> None:
        """Makes room for the samples that workers have under way, and for a batch in delivery."""
        policy = self._policy
        self._tasks, self._samples = self._tasks + 1, self._samples + max(len(task.indices), 1)
        batches = math.ceil(policy.samples_in_flight * self._tasks / self._samples) + 1
        self._for_samples = max(policy.depth, policy.workers * batches)
        self.depth = max(self._for_samples, self._for_bytes)

    def note_batch(self, nbytes: int) -> None:
        """Lets loading run ahead of a slow batch by as many as fit in the policy's bytes.

        Each batch that arrives makes room for one more at most, since a few small ones say little
        about the sizes of the rest.
        """
        policy = self._policy
        # The estimate decays, so that one huge batch does not limit the depth for good.
        self._largest_bytes = max(nbytes, self._largest_bytes * 0.99, 1)
        fitting = int(policy.lookahead_bytes / self._largest_bytes)
        self._for_bytes = min(policy.most_depth, fitting, self.depth + 1)
        self.depth = max(self._for_samples, self._for_bytes)
