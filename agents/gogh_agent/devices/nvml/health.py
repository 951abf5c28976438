"""Reads a GPU's health from NVML: the state of its memory and fabric, and its Xid errors."""

from __future__ import annotations

import contextlib
import logging
import math
import uuid
from collections.abc import Iterator
from typing import Any

import pynvml

from gogh_agent.devices.nvml.readiness import fabric_problem

logger = logging.getLogger(__name__)

_NEEDS_RESET = "the driver says that it needs a reset"

ERROR_PROBLEMS = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "it has fallen off the bus",
    pynvml.NVML_ERROR_RESET_REQUIRED: _NEEDS_RESET,
}
# After these the GPU needs a reset or a repair. Any other Xid is a program's own fault (13, 31,
# 43, 45, 68), is contained to it (94), or only informs (63, 92), and must not let one bad job take
# out every GPU that it visits. That rules out 109 too, which a stuck kernel can cause.
HARDWARE_XIDS = {
    48: "a double-bit ECC error",
    62: "its micro-controller halted",
    64: "it could not retire or remap bad memory",
    74: "an NVLink error",
    79: "it fell off the bus",
    95: "an uncontained memory error",
    119: "its GSP firmware timed out",
    120: "its GSP firmware failed",
    140: "an unrecovered ECC error",
    143: "it failed to initialise",
}

# By the driver's "recovery action". The others ask only that traffic between GPUs be stopped.
_RECOVERIES = {
    **dict.fromkeys((1, 4, 6), _NEEDS_RESET),
    **dict.fromkeys((2, 7), "the driver says that its node needs a reboot"),
}
# NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, which older bindings do not name.
_RECOVERY_FIELD = 230

_CHECK_INTERVAL_S = 10.0
_MOST_EVENTS_PER_SAMPLE = 256


def _uncorrected_errors(handle: Any) -> str:
    count = pynvml.nvmlDeviceGetTotalEccErrors(
        handle, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    )
    return "it has had uncorrected ECC errors, and needs a reset" if count else ""


def _pending_retirement(handle: Any) -> str:
    is_pending = pynvml.nvmlDeviceGetRetiredPagesPendingStatus(handle)
    return "it needs a reset to retire bad memory pages" if is_pending else ""


def _failed_remapping(handle: Any) -> str:
    """A remapping that is merely pending does no harm: the row is kept out of use meanwhile."""
    _corrected, _uncorrected, _is_pending, has_failed = pynvml.nvmlDeviceGetRemappedRows(handle)
    return "it failed to remap a bad memory row" if has_failed else ""


def _needed_recovery(handle: Any) -> str:
    """Unlike an Xid, it is still there for an agent that starts after the fault."""
    (field,) = pynvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_FIELD])
    if field.nvmlReturn != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(field.nvmlReturn)
    return _RECOVERIES.get(field.value.uiVal, "")


_CHECKS = (_needed_recovery, _failed_remapping, _uncorrected_errors, _pending_retirement)


class Health:
    """The health of one GPU. `fault` and `fault_id` are as in GpuReport.

    `fabric` is its `fabric_problem` at the last check.
    """

    def __init__(self, handle: Any, label: str) -> None:
        self.fault = self.fault_id = ""
        self.fabric: str | None = None
        self._handle = handle
        self._label = label
        self._results = dict.fromkeys(_CHECKS, "")
        self._check_at_s = -math.inf
        self._events: Any = None

    def listen(self) -> bool:
        """Whether its Xid errors come from now on. NVML keeps none for a listener that comes later.

        Each GPU has an event set of its own: one that is lost fails every wait on its set, and
        a registration that fails can leave a set unusable.
        """
        with contextlib.suppress(pynvml.NVMLError):
            events = pynvml.nvmlEventSetCreate()
            try:
                kind = pynvml.nvmlEventTypeXidCriticalError
                pynvml.nvmlDeviceRegisterEvents(self._handle, kind, events)
                self._events = events
            except pynvml.NVMLError:
                pynvml.nvmlEventSetFree(events)
        return self.is_listening

    @property
    def is_listening(self) -> bool:
        return self._events is not None

    def new_xids(self) -> Iterator[tuple[Any, int]]:
        """Each with the handle of the GPU that it is about, which may be another."""
        # The error says that there are no more, or that the GPU is lost, as its readings show.
        with contextlib.suppress(pynvml.NVMLError):
            for _ in range(0 if self._events is None else _MOST_EVENTS_PER_SAMPLE):
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                yield event.device, event.eventData

    def check_soon(self) -> None:
        self._check_at_s = -math.inf

    def problem(self, now_s: float) -> str:
        """A check that cannot run keeps its last result, so an unsupported one finds no problem."""
        if now_s >= self._check_at_s:
            self._check_at_s = now_s + _CHECK_INTERVAL_S
            self.fabric = fabric_problem(self._handle)
            for check in _CHECKS:
                with contextlib.suppress(pynvml.NVMLError):
                    self._results[check] = check(self._handle)
        return next(filter(None, self._results.values()), "")

    def take_xid(self, xid: int) -> None:
        self.check_soon()
        if xid in HARDWARE_XIDS:
            fault = f"Xid {xid}, {HARDWARE_XIDS[xid]}"
            if fault != self.fault:
                logger.warning("%s: %s", self._label, fault)
            self.fault, self.fault_id = fault, uuid.uuid4().hex
