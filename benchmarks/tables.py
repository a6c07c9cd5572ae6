"""Each part's tables, in Markdown. A part's function takes the results of its cases."""

from catalogue import AT_ONCE, CACHED, OURS, STOCK, WORKERS, WORKLOADS
from real_workloads import LATENCY_SECONDS


class Case:
    """One workload at one number of workers. A family's figures are its quickest set-up's."""

    def __init__(self, entry):
        self.name, self.workers = entry["workload"], entry["workers"]
        self.title = WORKLOADS[self.name].title
        by_rate = sorted(entry["results"].items(), key=lambda item: item[1]["rate"])
        self.figures = {contender.split(",")[0]: figures for contender, figures in by_rate}

    def rate(self, family):
        return self.figures[family]["rate"]

    def rates(self, *families):
        return [whole(self.rate(family)) for family in families]

    def best(self, *families):
        return max(families, key=self.rate)

    def over(self, *peers, family=OURS):
        return times(self.rate(family) / self.rate(self.best(*peers)))


def whole(number):
    return f"{number:,.0f}"


def times(ratio):
    return f"{ratio:.{2 if ratio < 10 else 1}f}x"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines) + "\n"


def against(cases, *peers):
    """Ours beside stock and these peers."""
    header = ["Samples/s", OURS, STOCK, *peers, "Over Paddle", "Over the best"]
    return table(
        header,
        (
            [
                case.title,
                *case.rates(OURS, STOCK, *peers),
                case.over(STOCK),
                case.over(STOCK, *peers),
            ]
            for case in cases
        ),
    )


def cached(cases, *peers):
    def row(case):
        first, plain = (case.figures[family]["first_rate"] for family in (CACHED, OURS))
        ratios = (case.over(peer, family=CACHED) for peer in peers)
        return [case.title, *case.rates(CACHED), *ratios, whole(first), f"{first / plain:.0%}"]

    header = ["Samples/s with `image_cache`", "Later epochs", *(f"Over {peer}" for peer in peers)]
    return table([*header, "First epoch", "Of a first epoch with no cache"], map(row, cases))


def with_stock(cases):
    """Ours beside stock, with workers and with none."""
    rows = {}
    for case in cases:
        ratio = case.over(STOCK) if STOCK in case.figures else "Paddle fails"
        rows.setdefault(case.name, [case.title]).extend([*case.rates(OURS), ratio])
    header = ["Samples/s", f"{WORKERS} workers", "Over Paddle", "No workers", "Over Paddle"]
    return table(header, rows.values())


def images(cases):
    return against(cases, "PyTorch", "SPDL", "DALI") + cached(cases, STOCK, "DALI")


def seg(cases):
    rows = ([case.title, *case.rates(OURS, STOCK), case.over(STOCK)] for case in cases)
    return table(["Samples/s", OURS, STOCK, "Over Paddle"], rows) + cached(cases, STOCK)


def latency(cases):
    families, limit = (OURS, "SPDL", "SPDL by batch"), AT_ONCE / LATENCY_SECONDS

    def share(case, family):
        if family not in case.figures:
            return ""
        return f"{whole(case.rate(family))} ({case.rate(family) / limit:.0%})"

    return table(
        ["Samples/s (share of the limit)", *families, "Limit"],
        ([case.title, *(share(case, each) for each in families), whole(limit)] for case in cases),
    )


def in_memory(cases):
    peers = ("PyTorch", "Grain", "SPDL")

    def costs(case):
        families = [case.figures[each] for each in (OURS, STOCK, case.best(STOCK, *peers))]
        return [
            case.title,
            f"{families[0]['first_rate'] / case.rate(OURS):.0%}",
            f"{case.rate(OURS) / case.rate('Limit'):.0%}",
            " / ".join(f"{each['cpu_seconds'] * 1e6:,.1f}" for each in families),
            " / ".join(whole(each["memory_bytes"] / 1e6) for each in families),
        ]

    header = ["paddle_ext", "First epoch, of later ones", "Of the limit"]
    header += ["CPU µs a sample: ours / Paddle / the best", "Peak MB, likewise"]
    return against(cases, *peers) + table(header, map(costs, cases))


def scaling(cases):
    def row(case):
        cells = [case.title, case.workers]
        for family in (OURS, "PyTorch"):
            cells += [*case.rates(family), whole(case.figures[family]["consumer_seconds"] * 1e6)]
        return cells

    header = ["Samples/s", "Workers", OURS, "Consumer µs/batch", "PyTorch", "Consumer µs/batch"]
    return table(header, map(row, cases))


def scenarios(entries):
    families, rows = (OURS, STOCK, "PyTorch"), {}
    for entry in entries:
        figures = rows.setdefault(
            f"{entry['title']} ({entry['unit']})", dict.fromkeys(families, "")
        )
        figures[entry["contender"]] = f"{entry['figure']:.3g}"
    return table(["Figure", *families], ([title, *row.values()] for title, row in rows.items()))


# For each part: what makes its tables, and the packages whose versions matter besides Paddle's.
TABLES = {
    "images": (images, ("pillow", "torch", "spdl", "av", "nvidia-dali-cuda120")),
    "small": (with_stock, ("pillow",)),
    "seg": (seg, ("paddleseg", "opencv-python-headless", "pillow")),
    "arrow": (lambda cases: against(cases, "PyTorch"), ("datasets", "pyarrow", "torch")),
    "latency": (latency, ("spdl",)),
    "arrays": (in_memory, ("torch", "grain", "spdl")),
    "records": (in_memory, ("torch", "grain", "spdl")),
    "no-workers": (lambda cases: against(cases, "PyTorch"), ("torch",)),
    "kinds": (with_stock, ()),
    "scaling": (scaling, ("torch",)),
    "scenarios": (scenarios, ("torch",)),
}
