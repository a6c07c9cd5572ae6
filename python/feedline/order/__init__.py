"""Which batch comes next, who loads it, and how far the epoch has come."""

from feedline.order.cursor import Cursor
from feedline.order.sampling import Sampling, Span
from feedline.order.schedule import Schedule, Slot
