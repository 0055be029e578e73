from fairhorizon.compare.execution.jobs import Candidate, Job, Scenario
from fairhorizon.compare.execution.queue import JobQueue
from study_tools import Faulty, Gain


def test_workers_keep_to_the_method_that_they_have_built_until_only_one_is_left():
    queue = JobQueue()
    for method, count in ((Gain(0.1), 2), (Gain(0.2), 1), (Faulty(), 4)):
        for seed in range(count):
            queue.add(Job(Candidate(method, ""), Scenario((0.0,), seed, 1), 1, 1))
    running, order = [], []
    while job := queue.next():
        queue.start(job)
        running.append(job)
        order.append((job.candidate.method.gain, job.scenario.seed))
        if len(running) == 2:
            queue.end(running.pop(0))
    assert order == [(0.1, 0), (0.4, 0), (0.1, 1), (0.4, 1), (0.2, 0), (0.4, 2), (0.4, 3)]
