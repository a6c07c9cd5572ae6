"""What every other layer uses: errors and their reports, stacks, and facts about this process."""

from feedline.base.errors import LoaderError, SharedMemoryExhausted, WorkerCrashed, WorkerTimeout
from feedline.base.location import Location, Phase
