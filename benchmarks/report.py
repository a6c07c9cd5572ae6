"""Rewrites the blocks of docs/performance.md whose parts are in pytest-benchmark's JSON."""

import json
import re
import sys
from importlib.metadata import version
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

from catalogue import CACHED, OURS, STOCK, WORKERS
from tables import TABLES, Case

DOCS = Path(__file__).parents[1] / "docs"


def origin(machine, packages):
    names = ("paddlepaddle", "numpy", *packages)
    return (
        f"<sub>{machine['cpu']['count']} cores, {machine['cpu']['brand_raw']};"
        f" Python {machine['python_version']}, "
        + ", ".join(f"{name} {version(name)}" for name in names)
        + ".</sub>\n"
    )


def chart(cases, file):
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    peers = ("DALI", "PyTorch", "SPDL", STOCK)
    for axes, case in zip(figure.subplots(1, len(cases)), cases, strict=True):
        rates = [case.rate(family) for family in (CACHED, OURS, *peers)]
        colours = ["#1f6feb"] * 2 + ["#9aa4b2"] * len(peers)
        bars = axes.barh([f"{OURS}, {CACHED}", OURS, *peers], rates, color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=case.title, xticks=[], xlim=(0, 1.25 * max(rates)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(f"JPEG files a second, {WORKERS} workers")
    figure.savefig(file, metadata={"Date": None})


def main(file):
    run, page, parts = json.loads(Path(file).read_text()), DOCS / "performance.md", {}
    for benchmark in run["benchmarks"]:
        entry = benchmark["params"] | benchmark["extra_info"]
        parts.setdefault(entry["part"], []).append(Case(entry) if "results" in entry else entry)
    text = page.read_text()
    for part, results in parts.items():
        tables, packages = TABLES[part]
        block = f"<!-- {part} -->\n{tables(results)}{origin(run['machine_info'], packages)}"
        before, after = re.split(rf"(?s)<!-- {part} -->\n.*?(?=<!-- end -->)", text)
        text = before + block + after
        print(block)
    page.write_text(text)
    if "images" in parts:
        chart(parts["images"], DOCS / "throughput.svg")


if __name__ == "__main__":
    main(*sys.argv[1:])
