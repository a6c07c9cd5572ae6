"""Times the contenders of a workload in turns. As a program it prints ratios, and writes no docs:

python benchmarks/compare.py training paddle_ext DALI
"""

import argparse
import contextlib
import statistics

from catalogue import CACHED, OURS, REFERENCE, STOCK, WORKERS, WORKLOADS, contenders_of
from runner import Runner

MOST_ROUNDS = 9


def compare(name, workers, contenders, seconds=None, checked=True, first_epochs=None):
    """Each contender's figures: the medians of as many epochs as fill about `seconds`."""
    workload = WORKLOADS[name]
    seconds = workload.seconds if seconds is None else seconds
    workload.make(workload.length)  # writes any files that the contenders would race to write
    first, memory, digests, epochs = {}, {}, {}, {each: [] for each in contenders}
    with contextlib.ExitStack() as stack:
        runners = {each: stack.enter_context(Runner(each, name, workers)) for each in contenders}
        for runner in runners.values():
            runner.answer()
        for each, runner in runners.items():
            first[each] = [runner.ask("epoch", 0)]
        # A slow contender has fewer epochs, spread evenly among the others' epochs.
        turns = []
        for each in contenders:
            rounds = min(max(round(seconds / first[each][0]["seconds"]), 1), MOST_ROUNDS)
            turns += [((number + 0.5) / rounds, number + 1, each) for number in range(rounds)]
        for _, number, each in sorted(turns):
            epochs[each].append(runners[each].ask("epoch", number))
        for each, runner in runners.items():
            if checked and each != "Limit":  # which delivers nothing
                digests[each], memory[each] = runner.check()
    ours = [each for each in contenders if each in (OURS, CACHED)]
    for each in ours * ((first_epochs or workload.first_epochs) - 1):
        first[each].append(ask_new_process(each, name, workers, "epoch"))
    if checked:
        expected = digests.get(STOCK) or ask_new_process(REFERENCE, name, workers, "check")
        for each in ours:
            assert digests[each] == expected, f"the batches of {each} are not stock's"
    return {
        each: medians(epochs[each])
        | {"first_rate": medians(first[each])["rate"], "memory_bytes": memory.get(each)}
        for each in contenders
    }


def ask_new_process(contender, name, workers, request):
    with Runner(contender, name, workers) as runner:
        runner.answer()
        return runner.ask(request, 0)


def medians(epochs):
    return {name: statistics.median(epoch[name] for epoch in epochs) for name in epochs[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("families", nargs="*", help="such as paddle_ext image_cache Paddle DALI")
    parser.add_argument("--workers", type=int, default=WORKERS)
    parser.add_argument("--seconds", type=float, help="for each contender")
    parser.add_argument("--first-epochs", type=int, default=1, help="new processes to time them in")
    parser.add_argument("--no-check", action="store_true", help="do not compare with stock's bits")
    given = parser.parse_args()
    offered = contenders_of(given.workload, given.workers)
    contenders = []
    for family in given.families or offered:
        if not (found := [each for each in offered if family in (each, each.split(",")[0])]):
            parser.error(f"{family} is not one of: {'; '.join(offered)}")
        contenders += [each for each in found if each not in contenders]
    results = compare(
        given.workload,
        given.workers,
        contenders,
        given.seconds,
        not given.no_check,
        given.first_epochs,
    )
    leader = results[contenders[0]]["rate"]
    print(f"{'':22}{'samples/s':>12}{'first epoch':>13}{'CPU µs':>10}  {contenders[0]} over it")
    for each, found in results.items():
        print(
            f"{each:22}{found['rate']:12,.0f}{found['first_rate']:13,.0f}"
            f"{found['cpu_seconds'] * 1e6:10,.1f}  {leader / found['rate']:.2f}x"
        )


if __name__ == "__main__":
    main()
