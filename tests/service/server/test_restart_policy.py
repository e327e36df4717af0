from yoloserve.server.restart_policy import MAX_FAILED_STARTS, RestartPolicy


def test_restart_policy_backs_off_until_worker_is_stable():
    policy = RestartPolicy()
    delays = [policy.record_failure(was_ready=True, uptime_seconds=1) for _ in range(8)]
    assert delays == [0, 0.25, 0.5, 1, 2, 4, 8, 8]
    assert not policy.is_exhausted
    assert policy.record_failure(was_ready=True, uptime_seconds=60) == 0
    assert policy.record_failure(was_ready=True, uptime_seconds=1) == 0.25


def test_restart_policy_is_exhausted_by_consecutive_failed_starts():
    policy = RestartPolicy()
    for was_ready in [False, False, True] + [False] * MAX_FAILED_STARTS:
        assert not policy.is_exhausted
        policy.record_failure(was_ready=was_ready, uptime_seconds=120)
    assert policy.is_exhausted
