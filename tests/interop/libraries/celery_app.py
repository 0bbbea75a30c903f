"""Celery, with Redis as both broker and result store, and a worker in its own process."""

import os
import subprocess
import sys

from celery import Celery, Task, chord, group

app = Celery("celery_app", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"] + "/1")
app.conf.task_acks_late = True


@app.task(name="double")
def double(number: int) -> int:
    return number * 2


@app.task(name="total")
def total(numbers: list[int]) -> int:
    return sum(numbers)


@app.task(name="flaky", bind=True)
def flaky(task: Task) -> str:
    if task.request.retries == 0:
        raise task.retry(countdown=0.1)
    return f"done on attempt {task.request.retries + 1}"


@app.task(name="broken")
def broken() -> None:
    raise ValueError("always fails")


def main() -> None:
    print("sum of 20 results:", sum(group(double.s(number) for number in range(20))().get()))
    print("flaky:", flaky.delay().get())
    print("delayed:", double.apply_async([7], countdown=0.5, priority=6).get())
    print("broken:", broken.delay().get(propagate=False))
    print("chord:", chord(double.s(number) for number in (1, 2, 3))(total.s()).get())
    print("chain:", (double.s(5) | double.s())().get())


if __name__ == "__main__":
    command = [sys.executable, "-m", "celery", "-A", "celery_app", "worker", "--concurrency=2"]
    with subprocess.Popen(command, stdout=sys.stderr) as worker:
        try:
            main()
        finally:
            worker.terminate()
