"""RQ, with a forking worker and its scheduler in their own processes."""

import os
import subprocess
import sys
import time
from datetime import timedelta

from redis import Redis
from rq import Queue, Retry
from rq.job import Job

redis = Redis.from_url(os.environ["REDIS_URL"])


def double(number: int) -> int:
    return number * 2


def flaky() -> str:
    attempt = redis.incr("attempts")
    if attempt == 1:
        raise ValueError("not yet")
    return f"done on attempt {attempt}"


def broken() -> None:
    raise ValueError("always fails")


def result(job: Job) -> object:
    while not job.is_finished:
        time.sleep(0.02)
    return job.return_value(refresh=True)


def main() -> None:
    queue = Queue(connection=redis)
    delayed = queue.enqueue_in(timedelta(seconds=1), "rq_app.double", 7)
    queue.enqueue("rq_app.broken")
    jobs = [queue.enqueue("rq_app.double", number) for number in range(20)]
    dependent = queue.enqueue("rq_app.double", 5, depends_on=jobs[-1])
    retried = queue.enqueue("rq_app.flaky", retry=Retry(max=2))
    print("sum of 20 results:", sum(int(str(result(job))) for job in jobs))
    print("flaky:", result(retried))
    print("delayed:", result(delayed))
    print("dependent:", result(dependent))
    finished, failed = queue.finished_job_registry.count, queue.failed_job_registry.count
    print(f"finished {finished}, failed {failed}, queued {len(queue)}")


if __name__ == "__main__":
    command = [sys.executable, "-m", "rq.cli", "worker", "--with-scheduler", "--url", os.environ["REDIS_URL"]]
    with subprocess.Popen(command, stdout=sys.stderr) as worker:
        try:
            main()
        finally:
            worker.terminate()
