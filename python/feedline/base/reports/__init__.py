"""The wording of every failure report and log line."""

from feedline.base.reports.advice import *
from feedline.base.reports.batches import *
from feedline.base.reports.caching import *
from feedline.base.reports.cluster import *
from feedline.base.reports.doctor import *
from feedline.base.reports.fetching import *
from feedline.base.reports.images import *
from feedline.base.reports.outside import *
from feedline.base.reports.summary import *
from feedline.base.reports.usage import *
from feedline.base.reports.workers import *
