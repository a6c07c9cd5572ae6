"""Writes the tables and the chart of docs/performance.md from pytest-benchmark's JSON."""

import json
import re
import sys
from importlib.metadata import version
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

from workloads import AGAINST_PEERS, AGAINST_STOCK, WORKLOADS

DOCS = Path(__file__).parents[1] / "docs"
OURS = "paddle_ext"
PEERS = ("Paddle", "PyTorch", "Grain", "SPDL")
LIMIT_SHARE = 0.9  # the target where no multiple of the best peer is set


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


class Results:
    def __init__(self, file):
        self.run = json.loads(Path(file).read_text())
        entries = [each["params"] | each["extra_info"] for each in self.run["benchmarks"]]
        self.epochs = [each for each in entries if "rate" in each]
        self.scenarios = [each for each in entries if "figure" in each]

    def best(self, workload, family, workers=2):
        """A peer's quickest set-up. Ours always has its defaults."""
        return max(
            (
                each
                for each in self.epochs
                if (each["workload"], each["workers"]) == (workload, workers)
                and family
                == (each["contender"] if family == OURS else each["contender"].split(",")[0])
            ),
            key=lambda each: each["rate"],
            default={"rate": None},
        )

    def rate(self, *key):
        return self.best(*key)["rate"]

    def machine(self):
        facts = self.run["machine_info"]
        libraries = ("paddlepaddle", "torch", "grain", "spdl", "numpy")
        return (
            f"{facts['cpu']['count']} cores, {facts['cpu']['brand_raw']},"
            f" Python {facts['python_version']},\n"
            + ", ".join(f"{name} {version(name)}" for name in libraries)
            + ".\n"
        )

    def peers(self):
        rows = []
        for name, workload in AGAINST_PEERS.items():
            ours, peers = self.rate(name, OURS), [self.rate(name, peer) for peer in PEERS]
            limit, ratio = self.rate(name, "limit"), ours / max(peers)
            target = (
                f"{workload.target}x"
                if workload.target
                else f"1x, and {LIMIT_SHARE:.0%} of the limit"
            )
            met = (
                ratio >= workload.target
                if workload.target
                else ratio > 1 and ours >= LIMIT_SHARE * limit
            )
            rates = (f"{rate:,.0f}" for rate in (ours, *peers, limit))
            verdict = f"{target}: {'met' if met else '**missed**'}"
            rows.append(
                [workload.title, *rates, f"{ours / peers[0]:.1f}x", f"{ratio:.2f}x", verdict]
            )
        return table(
            ["Samples/s", OURS, *PEERS, "Limit", "Over Paddle", "Over best peer", "Target"], rows
        )

    def no_workers(self):
        rows = []
        for name, workload in AGAINST_PEERS.items():
            ours, *peers = (self.rate(name, family, 0) for family in (OURS, *PEERS[:2]))
            rows.append(
                [
                    workload.title,
                    *(f"{rate:,.0f}" for rate in (ours, *peers)),
                    f"{ours / max(peers):.2f}x",
                ]
            )
        return table(["Samples/s", OURS, *PEERS[:2], "Over the better"], rows)

    def stock(self):
        rows = []
        for name, workload in AGAINST_STOCK.items():
            rows.append([workload.title])
            for workers in (2, 0):
                ours, stock = (self.rate(name, family, workers) for family in (OURS, "Paddle"))
                rows[-1] += [f"{ours:,.0f}", f"{ours / stock:.1f}x" if stock else "Paddle fails"]
        return table(["Samples/s", "2 workers", "Over Paddle", "No workers", "Over Paddle"], rows)

    def details(self):
        rows = [
            [
                WORKLOADS[each["workload"]].title,
                each["contender"],
                f"{each['rate']:,.0f}",
                f"{each['cold_rate']:,.0f}",
                f"{each['cpu_seconds'] * 1e6:,.2f}",
                f"{each['first_batch_seconds'] * 1e3:,.1f}",
                f"{each['memory_bytes'] / 1e6:,.0f}",
            ]
            for each in self.epochs
            if each["workers"] == 2
            and each["workload"] in AGAINST_PEERS
            and each["contender"] != "limit"
        ]
        header = ["Samples/s", "In the first epoch", "CPU µs/sample", "First batch, ms", "Peak MB"]
        return table(["Workload", "Loader", *header], rows)

    def scaling(self):
        rows = []
        for name in ("tokens", "jpeg"):
            counts = {each["workers"] for each in self.epochs if each["workload"] == name} - {0}
            for workers in sorted(counts):
                rows.append([WORKLOADS[name].title, workers])
                for each in (self.best(name, family, workers) for family in (OURS, "PyTorch")):
                    rows[-1] += [f"{each['rate']:,.0f}", f"{each['consumer_seconds'] * 1e6:,.0f}"]
        return table(
            ["Samples/s", "Workers", OURS, "Consumer µs/batch", "PyTorch", "Consumer µs/batch"],
            rows,
        )

    def others(self):
        figures = {}
        for each in self.scenarios:
            figures.setdefault(f"{each['title']} ({each['unit']})", {})[each["contender"]] = each[
                "figure"
            ]
        families = (OURS, *PEERS[:2])
        rows = [
            [title, *(f"{found[family]:.3g}" if family in found else "" for family in families)]
            for title, found in figures.items()
        ]
        return table(["Figure", *families], rows)

    def chart(self, file):
        rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
        figure = Figure(figsize=(10, 4.6), layout="constrained")
        families = (OURS, *PEERS)
        for axes, (name, workload) in zip(
            figure.subplots(2, 3).flat, AGAINST_PEERS.items(), strict=True
        ):
            rates = [self.rate(name, family) for family in families]
            bars = axes.barh(families, rates, color=["#1f6feb"] + ["#9aa4b2"] * len(PEERS))
            axes.bar_label(bars, fmt="{:,.0f}", padding=3)
            axes.set(title=workload.title, xticks=[], xlim=(0, 1.35 * max(rates)))
            axes.invert_yaxis()
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        figure.suptitle("Samples a second, 2 workers")
        figure.savefig(file, metadata={"Date": None})


def main(file, *parts):
    """Given the names of some of the page's tables, it leaves the others as they are."""
    results, page = Results(file), DOCS / "performance.md"

    def fill(found):
        if parts and found[1] not in parts:
            return found[0]
        return f"<!-- {found[1]} -->\n{getattr(results, found[1])()}<!-- end -->"

    page.write_text(re.sub(r"(?s)<!-- (\w+) -->\n.*?<!-- end -->", fill, page.read_text()))
    if not parts:
        results.chart(DOCS / "throughput.svg")
        print(results.peers())


if __name__ == "__main__":
    main(*sys.argv[1:])
