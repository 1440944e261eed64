"""The table of methods: checks each one's params against its type, and words its failures for the wire."""

from collections.abc import Awaitable, Callable
from inspect import iscoroutinefunction
from typing import Any

import msgspec

from daemon.acp import methods as acp
from daemon.connection import Connection
from daemon.methods import changes, core, costs, permissions, setup
from protocol import errors
from protocol.errors import RpcError
from protocol.methods import METHODS
from protocol.peer import Handler, Methods, method_table
from sessions.cache.reload import ReloadIncomplete
from sessions.providers.messages import ProviderError
from sessions.settings.errors import SettingsError
from sessions.store import StoreError
from sessions.workspace.checkpoints import Refusal

OWN = (
    core,
    costs,
    changes,
    permissions,
    setup,
)


def _typed(method: Callable[[Connection, Any], Awaitable[object]]) -> Handler:
    params_type = method.__annotations__["params"]

    async def handler(client: Connection, params: object) -> object:
        redact = client.engine.redact
        try:
            return await method(client, msgspec.convert(params, params_type))
        except msgspec.ValidationError as error:
            raise RpcError(errors.INVALID_PARAMS, redact(f"Invalid params: {str(error)[:500]}")) from None
        except (SettingsError, ProviderError, ReloadIncomplete, Refusal) as error:
            raise RpcError(errors.REFUSED, redact(str(error))) from None
        except ImportError as error:
            raise RpcError(errors.REFUSED, client.engine.advising(f"cannot load {error.name}")) from None
        except StoreError as error:
            raise RpcError(errors.STORE_FAILED, str(error)) from None

    return handler


def all_methods() -> Methods:
    """Each handler has the name of its method."""
    methods: dict[str, Any] = dict(acp.METHODS)
    own = {f"_turnd/{name}": f for module in OWN for name, f in vars(module).items() if iscoroutinefunction(f)}
    methods |= {name: own[name] for name in METHODS}
    return method_table({name: _typed(method) for name, method in methods.items()})
