import os
from concurrent.futures import ThreadPoolExecutor

from sessions.system import baton
from sessions.system.baton import Baton


def test_long_walks_do_one_piece_of_work_at_a_time(monkeypatch):
    monkeypatch.setattr(baton, "SLICE_S", 0)
    monkeypatch.setattr(baton, "PATIENCE_S", 60)
    shared, marks = Baton(), []

    def walk(name):
        with shared.walk() as pause:
            for _ in range(200):
                pause()
                marks.append(name)
                os.listdir("/")  # gives up the GIL
                marks.append(name)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(walk, "abcd"))
    assert len(marks) == 1600 and marks[::2] == marks[1::2]


def test_a_stuck_walk_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(baton, "SLICE_S", 0)
    monkeypatch.setattr(baton, "PATIENCE_S", 0.01)
    shared = Baton()

    def walk():
        with shared.walk() as pause:
            return len([pause() for _ in range(10_000)])

    with ThreadPoolExecutor(1) as threads, shared.walk() as stuck:
        stuck()
        assert threads.submit(walk).result(30) == 10_000
