import asyncio

import pytest

from yolomodel.inference.request import CancellationToken
from yoloserve.core.admission import AdmissionController, Reservation
from yoloserve.core.memory_budget import ServerMemoryBudget
from yoloserve.core.memory_ledger import MemoryLedger
from yoloserve.errors import OverloadedError
from yoloserve.settings import Settings


def create_controller(**options):
    settings = Settings(**{"memory_budget": "1GB"} | options)
    budget = ServerMemoryBudget(MemoryLedger.create_local(settings), settings.max_queue)
    return AdmissionController(settings, budget, worker_count=1)


def admit_request(controller, image_count=1, byte_count=0, model="a", model_count=1):
    reservation = Reservation(controller)
    reservation.acquire(byte_count=byte_count)
    try:
        reservation.admit_images(image_count, model, model_count)
    except OverloadedError:
        reservation.release()
        raise
    return reservation


@pytest.mark.parametrize("resource", ["image_count", "byte_count"])
def test_reservation_exceeds_limit_only_without_other_requests(resource):
    controller = create_controller(max_queue=4, max_queue_bytes=4)
    first = admit_request(controller, **{resource: 6})
    with pytest.raises(OverloadedError, match="request queue is full: 6"):
        admit_request(controller, **{resource: 1})
    first.release()
    admit_request(controller, **{resource: 1})
    admit_request(controller, **{resource: 3})
    with pytest.raises(OverloadedError):
        admit_request(controller, **{resource: 1})


def test_admission_passes_single_images_when_batches_fill_queue():
    controller = create_controller()
    for _ in range(2):
        admit_request(controller, image_count=64)
    with pytest.raises(OverloadedError):
        admit_request(controller, image_count=2)
    for _ in range(16):
        admit_request(controller)
    with pytest.raises(OverloadedError, match="max_queue is 128"):
        admit_request(controller)


def test_admission_passes_small_bodies_when_large_ones_fill_queue():
    controller = create_controller(memory_budget="2GiB")
    for _ in range(4):
        admit_request(controller, byte_count=128 << 20)
    with pytest.raises(OverloadedError, match="max_queue_bytes"):
        Reservation(controller).expect_bytes(9 << 20)
    assert admit_request(controller, byte_count=4 << 20).byte_count == 4 << 20


@pytest.mark.parametrize("byte_count", [1000, 4 << 20])
def test_admission_isolates_models(byte_count):
    controller = create_controller()

    def saturate_model():
        while True:
            admit_request(controller, byte_count=byte_count, model="slow", model_count=2)

    with pytest.raises(OverloadedError):
        saturate_model()
    assert admit_request(controller, byte_count=byte_count, model="fast", model_count=2).image_count


def test_reservation_holds_no_working_memory_while_it_waits():
    controller = create_controller(memory_budget="100MB")
    pool = controller.budget.large_pool

    async def reserve_twice():
        reservation = Reservation(controller)
        for byte_count in (15_000_000, 42_000_000):
            await reservation.reserve_memory(byte_count, CancellationToken())
            await asyncio.sleep(0)
        reservation.release()

    async def run_requests():
        await asyncio.wait_for(asyncio.gather(reserve_twice(), reserve_twice()), 30)

    asyncio.run(run_requests())
    assert pool.buffers.get_total() == pool.working.get_total() == 0
