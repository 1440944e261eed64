"""The table of methods: checks each one's params against its type, and words its failures for the wire."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from daemon import methods as own
from daemon.acp import methods as acp
from daemon.connection import Connection
from protocol import errors
from protocol.errors import RpcError
from protocol.peer import Handler, Methods, method_table
from sessions.cache.reload import ReloadIncomplete
from sessions.providers.messages import ProviderError
from sessions.settings.loader import SettingsError
from sessions.store import StoreError


def _typed(method: Callable[[Connection, Any], Awaitable[object]]) -> Handler:
    params_type = method.__annotations__["params"]

    async def handler(client: Connection, params: object) -> object:
        redact = client.engine.redact
        try:
            return await method(client, msgspec.convert(params, params_type))
        except msgspec.ValidationError as error:
            raise RpcError(errors.INVALID_PARAMS, redact(f"Invalid params: {str(error)[:500]}")) from None
        except (SettingsError, ProviderError, ReloadIncomplete) as error:
            raise RpcError(errors.REFUSED, redact(str(error))) from None
        except StoreError as error:
            raise RpcError(errors.STORE_FAILED, str(error)) from None

    return handler


def all_methods() -> Methods:
    methods: dict[str, Callable[[Connection, Any], Awaitable[object]]] = {
        "initialize": acp.initialize,
        "session/new": acp.new_session,
        "session/load": acp.load_session,
        "session/resume": acp.resume_session,
        "session/prompt": acp.prompt,
        "session/cancel": acp.cancel,
        "session/list": acp.list_sessions,
        "session/close": acp.close_session,
        "session/delete": acp.delete_session,
        "session/set_mode": acp.set_mode,
        "session/set_config_option": acp.set_config_option,
        "_turnd/open": own.open_session,
        "_turnd/submit": own.submit,
        "_turnd/attach": own.attach,
        "_turnd/detach": own.detach,
        "_turnd/cancel": own.cancel,
        "_turnd/answer": own.answer,
        "_turnd/sessions": own.list_sessions,
        "_turnd/fork": own.fork,
        "_turnd/prune": own.prune,
        "_turnd/undo": own.undo,
        "_turnd/status": own.get_status,
        "_turnd/metrics": own.get_metrics,
        "_turnd/reap": own.reap,
        "_turnd/reload": own.reload,
        "_turnd/set_provider": own.set_provider,
        "_turnd/trust": own.trust,
        "_turnd/shutdown": own.shutdown,
    }
    return method_table({name: _typed(method) for name, method in methods.items()})
