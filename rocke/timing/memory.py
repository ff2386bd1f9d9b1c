"""The queues in front of LDS and of the cache.

Both serve in the order of issue, so an access knows when it will finish as soon as it issues.
"""

from __future__ import annotations

from collections import defaultdict, deque

from rocke.catalog.timing import Timing
from rocke.timing.steps import Step

SIMDS_PER_PORT = 2


class _Queue:
    def __init__(self, entries: int) -> None:
        self._departures = deque([0.0] * entries, maxlen=entries)

    def has_room_at(self) -> float:
        return self._departures[0]

    def hold_until(self, cycle: float) -> None:
        self._departures.append(cycle)


class LdsPort:
    """The way to LDS that a pair of SIMDs share. One of them can issue at a time."""

    def __init__(self, timing: Timing) -> None:
        self.queue = _Queue(timing.lds_queue_entries)
        self.issue_free = 0
        self.data_free = 0.0


class Lds:
    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._banks_free: dict[int, float] = defaultdict(float)  # For each segment.

    def access(self, step: Step, port: LdsPort, base_bytes: int, now: int) -> float:
        """Returns the cycle at which it is complete."""
        timing = self._timing
        port.issue_free = now + timing.issue_cycles
        segment = 0
        if timing.lds_segment_bytes:
            segment = (base_bytes + step.lds_address) // timing.lds_segment_bytes
        served = max(now + step.hold_cycles, self._banks_free[segment]) + step.unit_cycles
        self._banks_free[segment] = served
        port.data_free = max(served, max(port.data_free, now + step.hold_cycles) + step.port_cycles)
        port.queue.hold_until(port.data_free)
        return port.data_free + timing.lds_latency_cycles

    def take_copy(self, step: Step, now: int) -> None:
        """A copy from global memory takes its share of the banks. When it does matters little."""
        self._banks_free[0] = max(now, self._banks_free[0]) + step.bank_cycles


class Cache:
    """An access leaves the queue when the cache has room for it, and keeps that a round trip."""

    def __init__(self, timing: Timing) -> None:
        self.queue = _Queue(timing.l1_queue_entries)
        self._timing = timing
        self._free = 0.0
        self._in_flight: deque[tuple[float, int]] = deque()
        self._in_flight_bytes = 0

    def access(self, step: Step, now: int) -> float:
        """Returns the cycle at which it is complete."""
        start = max(now, self._free)
        self._in_flight_bytes += step.in_flight_bytes
        while self._in_flight and self._in_flight_bytes > self._timing.in_flight_bytes:
            arrival, size = self._in_flight.popleft()
            start = max(start, arrival)
            self._in_flight_bytes -= size
        self._free = start + step.unit_cycles
        self.queue.hold_until(start)
        done = self._free + self._timing.memory_latency_cycles
        self._in_flight.append((done, step.in_flight_bytes))
        return done
