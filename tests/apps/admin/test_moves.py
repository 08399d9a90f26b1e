"""A move neither loses a job nor doubles one."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyctl
from pyctl.admin import FAILURES, Admin, JobFilter, moving
from tests.apps.admin.support import Died, Meddled, bodies_in, bury, die
from tests.apps.client.support import BODIES, Proxy


@pytest.fixture
def tubes(cluster):
    return cluster.tubes


def put_numbers(queue, tube, count):
    bodies = [b"%d" % n for n in range(count)]
    queue.put_many(tube, bodies)
    return Counter(bodies)


def test_jobs_keep_their_state_terms_history_and_order(admin, queue, tubes):
    source, target, _ = tubes
    bury(queue, source, 1)
    queue.put_many(source, [*BODIES, b"\xfe" * 2_000_000], priority=7, ttr=2.5, retries=3, keep=9)
    queue.put(source, "later", delay=600, unique="key")
    before = list(admin.each_job(bodies=True))
    assert admin.move(JobFilter(tube=source), target).run().done == len(before)
    after = list(admin.each_job(bodies=True))
    assert {job.tube for job in after} == {target} and 590_000 < after[-1].time_left_ms <= 600_000
    varying = ("id", "tube", "ref", "time_left_ms", "created_at_ms", "buried_at_ms")
    for old, new in zip(before, after, strict=True):
        assert new._replace(**{name: getattr(old, name) for name in varying}) == old


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("verb", ["PUT", "RESERVEJOB", "REMOVE", "RESTORE", "ACK"])
def test_a_repeat_finishes_a_move_that_died(admin, queue, url, tubes, short_lease, verb, moment):
    source, target, _ = tubes
    expected, where = put_numbers(queue, source, 250), JobFilter(tube=source)
    with pytest.raises(Died):
        Admin(Meddled(url, verb, skip=1, **{moment: die})).move(where, target).run()
    assert max((bodies_in(admin, source) + bodies_in(admin, target)).values()) == 1
    assert admin.move(where, target).run().phase == "finished"
    assert bodies_in(admin, target) == expected and admin.count() == 250


@pytest.mark.parametrize("rivals_target", [1, 2])
def test_of_two_moves_only_one_gets_a_job(admin, queue, url, tubes, rivals_target):
    expected, where = put_numbers(queue, tubes[0], 50), JobFilter(tube=tubes[0])
    refs = [job.ref for job in admin.each_job()]

    def rival():
        assert set(moving.Mover(queue, tubes[rivals_target]).move(tubes[0], refs[:20])) == {"done"}

    end = Admin(Meddled(url, "REMOVE", before=rival)).move(where, tubes[1]).run()
    assert (end.done, end.gone) == (30, 20)
    assert bodies_in(admin, tubes[1]) + bodies_in(admin, tubes[2]) == expected


def test_moves_racing_each_other_and_workers(admin, queue, tubes):
    expected, ran = put_numbers(queue, tubes[0], 1500), Counter()
    moves = [admin.move(JobFilter(tube=tubes[0]), to) for to in (*tubes[1:], tubes[1])]
    for move in moves:
        move.select()
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(move.run) for move in moves]
        while not all(run.done() for run in runs) or admin.count():
            for tube in tubes:
                jobs = queue.reserve_many(tube, count=5 if tube == tubes[0] else 100)
                ran.update(job.body for job in jobs)
                queue.ack(*jobs)
    assert ran == expected and sum(run.result().done for run in runs) > 0


def test_a_job_retried_in_the_middle_stays(admin, queue, url, tubes):
    ids = bury(queue, tubes[0], 3)
    client = Meddled(url, "REMOVE", before=lambda: queue.kick_job(tubes[0], ids[1]))
    end = Admin(client).move(FAILURES, tubes[1]).run()
    assert (end.done, end.changed) == (2, 1)
    assert (admin.tube(tubes[0]).ready, admin.tube(tubes[1]).buried, admin.count()) == (1, 2, 3)


@pytest.mark.parametrize("verb", ["PUT", "RESERVEJOB", "REMOVE", "RESTORE", "ACK"])
def test_a_lost_reply_loses_no_job(server, short_lease, verb):
    direct, where = Admin(server.url), JobFilter(tube="a")
    expected = put_numbers(direct.client, "a", 150)
    with Proxy(server) as proxy:
        proxy.lose_reply_to(verb)
        if verb == "RESERVEJOB":
            with pytest.raises(pyctl.UnknownOutcomeError):
                Admin(proxy.url).move(where, "b").run()
        assert Admin(proxy.url).move(where, "b").run().phase == "finished"
    assert proxy.lost and bodies_in(direct, "b") == expected and direct.count() == 150


def test_a_bad_or_full_target_changes_nothing(admin, queue):
    ids = bury(queue, "a", 5)
    queue.policy("small", maxlen=4)
    for target, error in (("b c", pyctl.CommandError), ("small", pyctl.FullError)):
        with pytest.raises(error):
            admin.move(FAILURES, target).run()
    assert [job.id for job in admin.each_job()] == ids


def test_a_target_that_fills_in_the_middle_gets_the_rest_later(admin, queue, url):
    expected = put_numbers(queue, "a", 5)
    client = Meddled(url, "REMOVE", after=lambda: queue.policy("b", maxlen=2))
    with pytest.raises(pyctl.FullError):
        Admin(client).move(JobFilter(tube="a"), "b").run()
    assert any("cut short" in finding.message for finding in admin.doctor())
    assert admin.delete(JobFilter(tube="pyctl*")).run().done == 0
    queue.policy("b", maxlen=0)
    assert admin.move(JobFilter(tube="a"), "b").run().recovered == 5
    assert bodies_in(admin, "b") == expected


def test_a_job_that_a_worker_won_is_not_delivered_later(admin, queue, url):
    expected, ran = put_numbers(queue, "a", 5), Counter()

    def work():
        job = queue.reserve("a")
        ran[job.body] += queue.ack(job)[0]
        queue.policy("b", maxlen=1)

    with pytest.raises(pyctl.FullError):
        Admin(Meddled(url, "REMOVE", before=work)).move(JobFilter(tube="a"), "b").run()
    queue.policy("b", maxlen=0)
    admin.move(JobFilter(tube="a"), "b").run()
    assert bodies_in(admin, "b") + ran == expected


def test_a_job_whose_unique_key_is_taken_still_arrives(admin, queue):
    queue.put("a", "first", unique="key")
    queue.put("b", "second", unique="key")
    assert admin.move(JobFilter(), "b").run().done == 1
    assert bodies_in(admin, "b") == {b"first": 1, b"second": 1}
