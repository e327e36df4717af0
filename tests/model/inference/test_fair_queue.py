from yolomodel.inference.fair_queue import FairQueue


def create_queue(items):
    """Each item's key is its first character."""
    queue = FairQueue()
    for item in items.split():
        queue.append(item[0], item)
    return queue


def pop_items(queue, count):
    return " ".join(queue.pop(bool) for _ in range(count))


def test_fair_queue_serves_single_items_in_fifo_order():
    assert pop_items(create_queue("c a b"), 3) == "c a b"


def test_fair_queue_serves_large_groups_in_round_robin_order():
    assert pop_items(create_queue("a1 a2 a3 a4 a5 b1 b2 b3"), 8) == "a1 a2 b1 a3 b2 a4 b3 a5"


def test_fair_queue_gives_half_of_turns_to_large_group_among_single_items():
    assert pop_items(create_queue("a1 a2 a3 a4 v w x y z"), 9) == "a1 a2 v a3 w a4 x y z"


def test_fair_queue_keeps_items_that_fail_predicate():
    queue = create_queue("a1 a2 b1")
    assert queue.pop(lambda item: item.endswith("2")) == "a2"
    assert queue.pop(lambda item: item.endswith("2")) is None
    assert len(queue) == 2
    assert pop_items(queue, 2) == "a1 b1"
    assert not queue
