"""Keeps the rounds of the event loop short when many tasks have work at once.

trio runs every ready task before it looks for new input. So 200 prompts or streams that are ready together would hold
up a cancel or a status request for all of their time.
"""

import trio


class Turnstile:
    """Lets `per_round` tasks through, and parks the rest, in order, for later rounds."""

    def __init__(self, per_round: int) -> None:
        self._per_round = self._left = per_round
        self._waiting = trio.lowlevel.ParkingLot()
        self._is_turning = False

    async def wait(self) -> None:
        if self._left:
            self._left -= 1
            return
        self._turn_soon()
        await self._waiting.park()

    def _turn_soon(self) -> None:
        if not self._is_turning:
            self._is_turning = True
            trio.lowlevel.current_trio_token().run_sync_soon(self._turn)

    def _turn(self) -> None:
        self._is_turning = False
        self._left = self._per_round - len(self._waiting.unpark(count=self._per_round))
        if self._waiting:
            self._turn_soon()
