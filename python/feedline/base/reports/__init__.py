"""The wording of every failure report and log line."""

from feedline.base.reports.batches import *
from feedline.base.reports.summary import *
from feedline.base.reports.usage import *
from feedline.base.reports.workers import *
