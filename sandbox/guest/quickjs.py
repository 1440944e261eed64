"""QuickJS, with the few parts of its C API that the `quickjs-ng` binding lacks bound by ctypes.

Values cross between the two bindings in `slots`, a JS array that both can reach.
JS that is entered through ctypes must not call back into Python: the binding would lose track of the GIL.
"""

import ctypes
import resource
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import _quickjs  # the `quickjs` package adds only a thread pool, at 3 MB

JSException = _quickjs.JSException

_TAG_EXCEPTION = 6
_COMPILE_ONLY = 1 << 5
_EXCHANGE, _ON_REJECTION = 0, 1  # the slots
_STACK_SIZE = 4 << 20


class _Value(ctypes.Structure):
    _fields_ = (("bits", c_int64), ("tag", c_int64))


_InterruptHandler = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
_RejectionTracker = ctypes.CFUNCTYPE(None, c_void_p, _Value, _Value, c_bool, c_void_p)
_Pair = _Value * 2
_library = ctypes.PyDLL(_quickjs.__file__)


def _bind(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    function = _library["JS_" + name]
    function.restype, function.argtypes = result, (c_void_p, *parameters)
    return function


_get_runtime = _bind("GetRuntime", c_void_p)
_set_interrupt_handler = _bind("SetInterruptHandler", None, _InterruptHandler, c_void_p)
_set_rejection_tracker = _bind("SetHostPromiseRejectionTracker", None, _RejectionTracker, c_void_p)
_set_stack_size = _bind("SetMaxStackSize", None, c_size_t)
_get_gc_threshold = _bind("GetGCThreshold", c_size_t)
_set_gc_threshold = _bind("SetGCThreshold", None, c_size_t)
_eval = _bind("Eval", _Value, c_char_p, c_size_t, c_char_p, c_int)
_call = _bind("Call", _Value, _Value, _Value, c_int, _Pair)
_get_exception = _bind("GetException", _Value)
_get_item = _bind("GetPropertyUint32", _Value, _Value, c_uint32)
_set_item = _bind("SetPropertyUint32", c_int, _Value, c_uint32, _Value)
_free = _bind("FreeValue", None, _Value)
_promise_state = _bind("PromiseState", c_int, _Value)
_promise_result = _bind("PromiseResult", _Value, _Value)

_TAKE = "slots => failed => { const value = slots[0]; slots[0] = null; if (failed) throw value; return value }"


class QuickJS:
    """One JS context. Running code calls `should_stop` every 10,000 jumps and calls, and ends if it says so."""

    def __init__(self, should_stop: Callable[[], bool]) -> None:
        self.context = _quickjs.Context()
        self._should_stop = should_stop
        self._runtime, self._pointer = (c_void_p * 2).from_address(id(self.context) + object.__basicsize__)
        if ctypes.sizeof(c_void_p) != 8 or _get_runtime(self._pointer) != self._runtime:
            raise RuntimeError("this build of quickjs-ng is not supported")
        limit, _ = resource.getrlimit(resource.RLIMIT_STACK)
        self._stack_size = _STACK_SIZE if limit == resource.RLIM_INFINITY else min(_STACK_SIZE, limit // 2)
        _set_stack_size(self._runtime, self._stack_size)
        self.slots = self.context.eval("globalThis.slots = [null, () => {}]")
        self._slots = _eval(self._pointer, b"slots", len(b"slots"), b"", 0)
        self.context.eval("delete globalThis.slots")
        self._take = self.context.eval(_TAKE)(self.slots)
        self._callbacks = _InterruptHandler(self._interrupt), _RejectionTracker(self._track)
        _set_interrupt_handler(self._runtime, self._callbacks[0], None)
        _set_rejection_tracker(self._runtime, self._callbacks[1], None)
        if self.evaluate(b"6 * 7", "self-test") != 42:
            raise RuntimeError("this build of quickjs-ng fails its self-test")

    def evaluate(self, source: bytes, file: str) -> Any:
        """Run a script that only defines things, under a file name."""
        return self._hand_over(_eval(self._pointer, source, len(source), file.encode(), 0))

    def check(self, source: bytes) -> None:
        """Raise a script's syntax error, if it has one, without running it."""
        value = _eval(self._pointer, source, len(source), b"cell", _COMPILE_ONLY)
        if value.tag == _TAG_EXCEPTION:
            self._hand_over(value)
        _free(self._pointer, value)

    def export(self, function: Callable[..., object]) -> Any:
        """A JS function that calls `function`, which must not raise."""
        self.context.add_callable("exported", function)
        return self.context.eval("{ const found = exported; delete globalThis.exported; found }")

    def open_promise(self) -> int:
        """Replace the promise in the exchange slot by its result: 0 pending, 1 fulfilled, 2 rejected, -1 no promise."""
        promise = _get_item(self._pointer, self._slots, _EXCHANGE)
        state: int = _promise_state(self._pointer, promise)
        _set_item(self._pointer, self._slots, _EXCHANGE, _promise_result(self._pointer, promise))
        _free(self._pointer, promise)
        return state

    def run_jobs(self) -> None:
        while self.context.execute_pending_job():
            pass

    def recover(self) -> None:
        """Discard the jobs that a cell left behind, and let code run again after an interrupt."""
        _set_stack_size(self._runtime, 1)
        while True:
            try:
                self.run_jobs()
            except JSException:
                continue  # without a stack every job fails, which is how it is discarded
            break
        _set_stack_size(self._runtime, self._stack_size)

    @property
    def gc_threshold(self) -> int:
        """The heap size at which cycles are next collected."""
        threshold: int = _get_gc_threshold(self._runtime)
        return threshold

    @gc_threshold.setter
    def gc_threshold(self, size: int) -> None:
        _set_gc_threshold(self._runtime, size)

    def _hand_over(self, value: _Value) -> Any:
        """Give a value to the other binding, or have it raise the pending exception."""
        failed = value.tag == _TAG_EXCEPTION
        _set_item(self._pointer, self._slots, _EXCHANGE, _get_exception(self._pointer) if failed else value)
        return self._take(failed)

    def _interrupt(self, _runtime: int, _opaque: int) -> bool:
        if not self._should_stop():
            return False
        # Promise executors swallow an interrupt. With no stack, the code around them can start nothing new.
        _set_stack_size(self._runtime, 1)
        return True

    def _track(self, context: int, promise: _Value, reason: _Value, handled: bool, _opaque: int) -> None:
        """Call the hook with (promise, reason) when a rejection has no handler, and (promise) when it gets one."""
        hook = _get_item(context, self._slots, _ON_REJECTION)
        if _call(context, hook, hook, 1 if handled else 2, _Pair(promise, reason)).tag == _TAG_EXCEPTION:
            _free(context, _get_exception(context))  # out of stack or memory: only a note is lost
        _free(context, hook)
