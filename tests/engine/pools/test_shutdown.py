"""Nothing is left behind, however the loop or the program ends."""

import os
import signal
import threading
import time

import psutil
import pytest

from paddle_ext.io import DataLoader
from support import faults
from support.data import MODES, Samples, block, values
from support.leftovers import Resources, is_running, wait_until
from support.scripts import program, run, started

STUCK = """
    from support import faults
    from support.data import Samples
    def sample(index):
        if index == 1:
            {before}
            print("stuck", flush=True)
            {stuck}
        return index
    loader = DataLoader(Samples(sample), **{options})
"""


@pytest.mark.parametrize("mode", MODES)
def test_breaks_leak_nothing(mode, no_leftovers):
    before = Resources.now()
    loader = DataLoader(Samples(block, 99), **MODES[mode])
    for _ in range(6):
        for _batch in loader:
            break
        # What stays is the loader's arena.
        assert wait_until(lambda: before.gained().keys() <= {"descriptors", "mappings"})


@pytest.mark.parametrize("mode", MODES)
def test_a_break_neither_waits_for_a_sample_nor_cuts_it_off(mode, tmp_path, no_leftovers):
    def sample(index):
        if index == 1:
            (tmp_path / "begun").touch()
            # Only the loop can let it go on, so a break that waited would see it give up.
            if wait_until((tmp_path / "go on").exists, 8):
                (tmp_path / "whole").touch()
        return index

    for _ in DataLoader(Samples(sample), **MODES[mode]):
        assert wait_until((tmp_path / "begun").exists)
        break
    time.sleep(1.2)
    (tmp_path / "go on").touch()
    assert wait_until((tmp_path / "whole").exists)


def test_a_stuck_worker_is_killed_some_time_after_a_break(monkeypatch, no_leftovers):
    monkeypatch.setattr("feedline.pools.process.shutdown.RETIREMENT_SECONDS", 0.3)
    loader = DataLoader(Samples(lambda index: faults.hang() if index else 0), num_workers=2)
    assert next(iter(loader)).item() == 0


@pytest.mark.parametrize("mode", ["fork", "no workers"])
def test_a_sample_may_finish_though_the_script_ends_after_the_break(mode):
    source = STUCK.format(
        before="pass", stuck="time.sleep(0.5); print('whole')", options=MODES[mode]
    )
    loop = """
    for _ in loader:
        time.sleep(0.2)
        break
    """
    assert run(source + loop).stdout == "stuck\nwhole\n"


def test_the_next_epochs_thread_waits_for_the_last_ones_sample(no_leftovers):
    inside, overlaps = threading.Lock(), []

    def sample(index):
        overlaps.append(inside.locked())
        with inside:
            time.sleep(0.4 * (index == 1))
        return index

    loader = DataLoader(Samples(sample, 3))
    for _ in loader:
        assert wait_until(lambda: len(overlaps) == 2)
        break
    assert values(loader) == [0, 1, 2] and not any(overlaps)


def test_a_suspended_job_is_no_timeout():
    source = """
        from support.data import Samples
        slow = lambda index: [time.sleep(0.01) for _ in range(20)] and index
        for batch in DataLoader(Samples(slow, 3), num_workers=1, timeout=1.5):
            print(batch.item(), flush=True)
    """
    with started(*program(source)) as process:
        process.stdout.readline()
        job = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
        for each in job:
            each.suspend()
        time.sleep(2)
        for each in job:
            each.resume()
        assert process.communicate(timeout=30) == ("1\n2\n", "")


def test_ctrl_c_beside_a_thread_that_shares_the_iterator():
    run("""
        import threading
        from support.data import Samples
        iterator, outcome = iter(DataLoader(Samples(lambda i: time.sleep(0.5) or i, 4))), []
        def consume():
            try:
                outcome.append(len(list(iterator)))
            except LoaderError:
                outcome.append("told")
        other = threading.Thread(target=consume)
        other.start()
        mine = []
        time.sleep(0.1)
        try:
            threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
            mine += [next(iterator)]
            time.sleep(9)
        except KeyboardInterrupt:
            other.join()
        assert outcome in (["told"], [4 - len(mine)]), outcome
    """)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.long
def test_workers_and_their_children_die_with_the_parent(number, method):
    source = STUCK.format(
        before="os.fork() or time.sleep(99); signal.pthread_sigmask(0, signal.valid_signals())",
        stuck="faults.hang()",
        options={"num_workers": 2, "start_method": method},
    )
    with started(*program(source + "    list(loader)")) as process:
        assert process.stdout.readline() == "stuck\n"
        family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        assert len(family) >= 3
        process.send_signal(number)
        assert wait_until(lambda: not any(map(is_running, family)))


def test_a_stopped_worker_dies_with_the_parent():
    source = STUCK.format(
        before="pass", stuck="os.kill(os.getpid(), signal.SIGSTOP)", options={"num_workers": 1}
    )
    with started(*program(source + "    list(loader)")) as process:
        process.stdout.readline()
        (worker,) = psutil.Process(process.pid).children()
        assert wait_until(lambda: worker.status() == "stopped")
        process.kill()
        assert wait_until(lambda: not is_running(worker.pid))


@pytest.mark.parametrize("mode", MODES)
def test_ctrl_c_gives_one_keyboard_interrupt(mode):
    source = STUCK.format(before="pass", stuck="time.sleep(99)", options=MODES[mode])
    with started(*program(source + "    list(loader)")) as process:
        process.stdout.readline()
        time.sleep(0.1)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=30)
    assert errors.count("Traceback") == errors.count("KeyboardInterrupt") == 1
    assert process.returncode == -signal.SIGINT


def test_ctrl_c_during_a_break_is_not_lost():
    source = STUCK.format(
        before="pass",
        stuck="time.sleep(0.4); os.kill(os.getppid(), signal.SIGINT); time.sleep(99)",
        options={"num_workers": 2},
    )
    loop = """
    try:
        for _ in loader:
            time.sleep(0.1)
            break
        for _ in range(500):
            time.sleep(0.01)
    except KeyboardInterrupt:
        sys.exit(9)
    """
    assert run(source + loop, expect=9).stderr == ""


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("stuck", ["time.sleep(99)", "[time.sleep(0.001) for _ in range(9**9)]"])
def test_a_script_ends_with_an_iterator_alive(mode, stuck):
    source = STUCK.format(before="pass", stuck=stuck, options=MODES[mode])
    ending = """
    iterator = iter(loader)
    batch = next(iterator)
    time.sleep(0.2)
    print("unflushed", end="")
    sys.exit(5)
    """
    result = run(source + ending, expect=5)
    assert result.stdout.endswith("unflushed") and result.stderr == ""


def test_a_script_ends_while_a_daemon_thread_is_loading():
    result = run("""
        import threading
        loader = DataLoader(range(10**9), num_workers=2)
        threading.Thread(target=lambda: sum(1 for _ in loader), daemon=True).start()
        time.sleep(0.3)
    """)
    assert result.stderr == ""


def test_what_workers_print_is_flushed():
    result = run("""
        from support.data import Samples
        list(DataLoader(Samples(print, 4), num_workers=2))
    """)
    assert sorted(result.stdout.replace("\n", "")) == ["0", "1", "2", "3"]


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_workers_outlive_sigterm_only_if_the_training_process_handles_it(method):
    run(f"""
        import multiprocessing, psutil
        from support.data import Samples, values
        def terminate_workers():
            for child in psutil.Process().children(recursive=True):
                child.terminate()
        def sample(index):
            if index == 20:  # a Pool ends its own processes by SIGTERM
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    pool.apply_async(time.sleep, [99])
            return index
        loader = DataLoader(Samples(sample, 30), num_workers=2, start_method={method!r}, timeout=30)
        iterator = iter(loader)
        seen = values([next(iterator), next(iterator)])
        signal.signal(signal.SIGTERM, lambda *_: None)
        terminate_workers()
        time.sleep(0.2)
        assert seen + values(iterator) == values(loader) == list(range(30))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        iterator = iter(loader)
        next(iterator), next(iterator)
        terminate_workers()
        time.sleep(0.2)
        try:
            list(iterator)
        except WorkerCrashed as error:
            sys.exit("SIGTERM" not in str(error))
        sys.exit("no error")
    """)
