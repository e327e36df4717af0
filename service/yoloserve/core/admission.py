"""Admission control: limits the images and the buffers that the requests of one worker hold.

Nothing here is thread-safe: use it on the event loop only.
"""

from collections import defaultdict
from dataclasses import dataclass

from yolomodel.inference.request import CancellationToken
from yoloserve.core.memory_budget import ServerMemoryBudget, WorkingMemory
from yoloserve.errors import OverloadedError
from yoloserve.settings import Settings

# When large requests have filled a quota, small ones may still use this fraction in addition.
_SMALL_REQUEST_ALLOWANCE = 1 / 8
_MAX_SMALL_BUFFER_BYTES = 8 << 20
_UNAUTHENTICATED_FRACTION = 1 / 4


@dataclass(slots=True, kw_only=True)
class Quota:
    """A limit on a total. A request may exceed it while no other request holds any part."""

    limit: int
    unit: str
    setting_name: str
    total: int = 0
    small_total: int = 0
    """The part of `total` that small requests hold."""

    def has_capacity(self, amount: int, held: int = 0, *, is_small: bool) -> bool:
        """Whether a request that holds `held` may add `amount`."""
        if self.total + amount <= self.limit or self.total == held:
            return True
        return is_small and self.small_total + amount <= _SMALL_REQUEST_ALLOWANCE * self.limit

    def check_capacity(self, amount: int, held: int = 0, *, is_small: bool) -> None:
        if not self.has_capacity(amount, held, is_small=is_small):
            raise OverloadedError(
                f"request queue is full: {self.total:,} {self.unit} queued, "
                f"and the limit from {self.setting_name} is {self.limit:,}"
            )

    def add(self, amount: int, *, is_small: bool) -> None:
        self.total += amount
        if is_small:
            self.small_total += amount


class AdmissionController:
    """The quotas of one worker."""

    def __init__(self, settings: Settings, budget: ServerMemoryBudget, worker_count: int) -> None:
        self.budget = budget
        max_bytes = int(settings.max_queue_bytes)
        self.buffers = Quota(limit=max_bytes, unit="bytes", setting_name="max_queue_bytes")
        self.unauthenticated_buffers = Quota(
            limit=int(_UNAUTHENTICATED_FRACTION * max_bytes),
            unit="bytes",
            setting_name="max_queue_bytes",
        )
        """For requests whose API key is in a body that has not arrived yet."""
        self.images: defaultdict[str | None, Quota] = defaultdict(
            lambda: Quota(limit=settings.max_queue, unit="images", setting_name="max_queue")
        )
        """By model name. None is for work that uses no model."""
        self.model_bytes: defaultdict[str | None, int] = defaultdict(int)
        """The bodies of the small requests that each model has admitted."""
        self.small_buffer_limit = min(max_bytes, budget.small_pool.max_buffer_bytes // worker_count)
        self.max_small_bytes = min(_MAX_SMALL_BUFFER_BYTES, self.small_buffer_limit // 8)
        """A request whose buffers are within this size is small."""


class Reservation:
    """All that one request holds."""

    __slots__ = (
        "_controller",
        "_model",
        "_model_bytes",
        "_pool",
        "_quota",
        "_working",
        "byte_count",
        "image_count",
        "is_small",
    )

    def __init__(self, controller: AdmissionController, *, is_authenticated: bool = True) -> None:
        self._controller = controller
        self._quota = controller.buffers if is_authenticated else controller.unauthenticated_buffers
        self._pool = controller.budget.small_pool
        self._model: str | None = None
        self._model_bytes = 0
        self._working: WorkingMemory | None = None
        self.is_small = True
        self.byte_count = 0
        self.image_count = 0

    @property
    def is_blocking_small_requests(self) -> bool:
        """Whether these buffers are among those that leave little capacity for small requests."""
        if not self.is_small or not self.byte_count:
            return False
        quota = self._quota
        margin = quota.limit // 16
        return self._pool.is_under_pressure or not quota.has_capacity(margin, is_small=True)

    def expect_bytes(self, byte_count: int) -> None:
        """Raise if a body of this size would be rejected. It reserves nothing until it arrives."""
        if byte_count > self._controller.max_small_bytes:
            self.acquire(byte_count=byte_count)
            self._add_bytes(-byte_count)
            self._pool.buffers.add(-byte_count)
        else:
            self._quota.check_capacity(byte_count, self.byte_count, is_small=True)

    def acquire(self, *, byte_count: int) -> None:
        """Add to the request's buffers until `release`, or raise `OverloadedError`."""
        if self.is_small and self.byte_count + byte_count > self._controller.max_small_bytes:
            byte_count += self._release_buffers()
            self.is_small = False
            self._pool = self._controller.budget.large_pool
        self._quota.check_capacity(byte_count, self.byte_count, is_small=self.is_small)
        self._pool.acquire_buffer(byte_count, self.byte_count)
        self._add_bytes(byte_count)

    def mark_authenticated(self) -> None:
        """Move the buffers to the quota of authenticated requests."""
        byte_count = self._release_buffers()
        self._quota = self._controller.buffers
        self.acquire(byte_count=byte_count)

    def admit_images(self, image_count: int, model: str | None, model_count: int = 1) -> None:
        """Hold slots in `model`'s queue until `release`, instead of any that are held already."""
        if model == self._model and image_count <= self.image_count:
            return
        self._release_images()
        controller = self._controller
        quota = controller.images[model]
        quota.check_capacity(image_count, is_small=image_count == 1)
        if model_count > 1 and self.is_small:
            # A saturated model must leave buffers for the requests of the others.
            held_bytes = controller.model_bytes[model]
            if held_bytes > controller.small_buffer_limit // (model_count + 1):
                raise OverloadedError(
                    f"request queue is full: {held_bytes:,} bytes queued for this model, "
                    "which is its part of max_queue_bytes and memory_budget"
                )
            self._model_bytes = self.byte_count
            controller.model_bytes[model] += self.byte_count
        quota.add(image_count, is_small=image_count == 1)
        self._model = model
        self.image_count = image_count

    async def reserve_memory(self, byte_count: int, token: CancellationToken) -> None:
        """Wait for working memory, and hold it until `release`."""
        self.convert_working_memory()
        self._working = await self._controller.budget.reserve(byte_count, token).__aenter__()

    def release(self) -> None:
        self.release_working_memory()
        self._release_buffers()
        self._release_images()

    def release_working_memory(self) -> int:
        """Return the number of bytes released."""
        if not (working := self._working):
            return 0
        self._working = None
        working.release(byte_count := working.byte_count)
        return byte_count

    def convert_working_memory(self) -> None:
        """Count it as a buffer: requests that held it while they waited for more could deadlock."""
        if self._working:
            self.acquire(byte_count=self.release_working_memory())

    def _add_bytes(self, byte_count: int) -> None:
        self.byte_count += byte_count
        self._quota.add(byte_count, is_small=self.is_small)

    def _release_buffers(self) -> int:
        if byte_count := self.byte_count:
            self._add_bytes(-byte_count)
            self._pool.buffers.add(-byte_count)
        return byte_count

    def _release_images(self) -> None:
        if image_count := self.image_count:
            self._controller.images[self._model].add(-image_count, is_small=image_count == 1)
            self._controller.model_bytes[self._model] -= self._model_bytes
            self._model_bytes = 0
            self.image_count = 0
