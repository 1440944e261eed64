"""Decides when a jail's folders are surveyed, and tells the model what was set aside."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio
from msgspec import Struct

from sessions.tools.shell.jailing.hints import UNJAILED
from sessions.tools.shell.jailing.repositories import SET_ASIDE, Repository, set_aside
from sessions.tools.shell.jailing.survey import Survey

QUICK_SURVEY = 400  # folders; a larger one is made in a thread, and not for each of several commands in a row
SURVEY_SECONDS = 2


class SavedLookout(Struct):
    roots: list[str]
    private: list[str]
    repositories: list[Repository]
    made: list[str]


class Lookout:
    def __init__(self, is_writing: Callable[[], bool]) -> None:
        """`is_writing` says whether a command that can write has a process."""
        self.survey = Survey()
        self.private: list[str] = []  # the session's /tmp and the private home
        self.has_run = False  # a command that can write has, since the last survey
        self.notes: list[str] = []
        self._is_writing = is_writing
        self._roots: list[str] = []
        self._surveying = trio.Lock()
        self._surveyed_at = float("-inf")

    def cover(self, roots: list[str], private: list[str]) -> None:
        self._roots, self.private, self._surveyed_at = roots, private, float("-inf")

    @property
    def is_due(self) -> bool:
        """While jobs run."""
        return trio.current_time() > self._surveyed_at + SURVEY_SECONDS * (1 + self.survey.size / 2000)

    async def before_command(self) -> None:
        is_stale = trio.current_time() > self._surveyed_at + SURVEY_SECONDS
        # What has appeared while no command ran is the user's, and is to be guarded from this one.
        if self.survey.size <= QUICK_SURVEY or is_stale or (self.survey.is_watched and not self.has_run):
            await self.refresh()

    def set_aside_any(self, paths: list[str]) -> None:
        for path in filter(os.path.lexists, paths):
            with suppress(OSError):
                self._note(set_aside(path))

    async def after_command(self, may_plant: list[str]) -> None:
        self.set_aside_any(may_plant)
        if self.survey.size <= QUICK_SURVEY or self.survey.is_current(self._roots):
            await self.refresh()

    async def refresh(self) -> None:
        async with self._surveying:
            had_run, self.has_run = self.has_run, self._is_writing()
            writable = self._roots + self.private
            refresh = partial(self.survey.refresh, self._roots, writable, lambda: had_run or self.has_run)
            is_quick = self.survey.size <= QUICK_SURVEY or self.survey.is_current(self._roots)
            moved = refresh(QUICK_SURVEY) if is_quick else None
            if moved is None:
                with trio.CancelScope(shield=True):  # it would forget that commands have run
                    moved = await trio.to_thread.run_sync(refresh)
            self._surveyed_at = trio.current_time()
        for path in moved or ():
            self._note(path)

    async def rest(self) -> None:
        with trio.CancelScope(shield=True):
            async with self._surveying:
                await trio.to_thread.run_sync(self.survey.rest)

    def save(self) -> SavedLookout:
        survey = self.survey
        return SavedLookout(self._roots, self.private, list(survey.repositories.values()), sorted(survey.made))

    def restore(self, saved: SavedLookout) -> None:
        self.cover(saved.roots, saved.private)
        self.survey.repositories = {each.root: each for each in saved.repositories}
        self.survey.made, self.has_run = set(saved.made), True

    def _note(self, path: str) -> None:
        self.notes.append(
            f"the jail renamed {path} to end in {SET_ASIDE}, since git, turnd or a hook would act on it outside "
            f"the jail; to keep such a change, {UNJAILED}"
        )
