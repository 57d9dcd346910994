import pytest

from sbb_lens.pipeline.worker import Worker


@pytest.fixture
def executed_tasks(monkeypatch):
    """The list to which every task is appended when it runs."""
    tasks, run = [], Worker.run_task
    monkeypatch.setattr(Worker, "run_task", lambda self, task, *rest: tasks.append(task) or run(self, task, *rest))
    return tasks
