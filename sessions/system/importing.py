"""Imports that are too slow for the event loop."""

import importlib

import trio


async def import_in_thread(module: str) -> None:
    """Afterwards an `import` statement for `module` costs nothing.

    `sys.modules` is no shortcut: it also holds a module that another thread is halfway through.
    """
    await trio.to_thread.run_sync(importlib.import_module, module, abandon_on_cancel=True)
