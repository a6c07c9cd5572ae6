"""The values that the layers above pass around, and the rules for seeding and pickling them."""

from feedline.model.fields import PRIVATE_MEMORY, Array, FlatBatch, Rules
from feedline.model.job import Identity, Job
from feedline.model.policy import Demand, Policy
from feedline.model.seeding import Generators, Salts, derive
from feedline.model.stats import SLOWEST_KEPT, Interval, Skipped, Stats
