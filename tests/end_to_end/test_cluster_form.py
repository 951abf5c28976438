"""The cluster form's description, and its processes dying under a running job."""

import json
import os
import signal
import subprocess
from pathlib import Path

import redis
from django.core.management import load_command_class

from gogh_web.tasks import registry
from gogh_web.tasks.celery import app
from tests.support.needs import program
from tests.support.stack import ON_SHARED_REDIS, ClusterStack
from tests.support.waiting import wait_for

COMPOSE_FILE = Path(__file__).parents[2] / "docker-compose.yml"


def compose_config(**secrets):
    command = [program("docker-compose"), "--env-file", os.devnull, "--file", COMPOSE_FILE]
    command += ["config", "--format", "json"]
    return subprocess.run(command, env=secrets, capture_output=True, text=True)


def test_the_compose_file_is_valid_and_has_no_default_secret():
    assert "POSTGRES_PASSWORD" in compose_config(GOGH_SECRET_KEY="key").stderr
    assert "GOGH_SECRET_KEY" in compose_config(POSTGRES_PASSWORD="password").stderr
    result = compose_config(GOGH_SECRET_KEY="key", POSTGRES_PASSWORD="password")
    assert result.returncode == 0, result.stderr

    services = json.loads(result.stdout)["services"]
    queues = set()
    for name in ("web", "scheduling", "training", "beat"):
        command, *arguments = services[name]["command"]
        parser = load_command_class("gogh_web", command).create_parser("gogh-server", command)
        queues.add(getattr(parser.parse_args(arguments), "queue", None))
    assert queues - {None} == {kind.queue for kind in registry.TASKS}


@ON_SHARED_REDIS
def test_jobs_survive_a_dead_web_server_and_lost_or_repeated_tasks(tmp_path):
    runs, gate = tmp_path / "runs", tmp_path / "gate"
    script = f"echo ran | tee -a {runs}; until [ -e {gate} ]; do sleep 0.1; done"
    with ClusterStack(tmp_path / "home") as stack:
        stack.add_simulated_node("node-a", "v100=1")
        first = stack.submit(["sh", "-c", script], time_limit_s=300)
        wait_for(lambda: stack.log(first), "the first job to start")

        stack.stop("scheduling")
        second = stack.submit(["sh", "-c", script], time_limit_s=300)
        for pid in stack.descendants_running(b"gunicorn"):
            os.kill(pid, signal.SIGKILL)
        stack.stop("web", signal.SIGKILL)
        gate.touch()
        broker = stack.environment["REDIS_URL"]
        redis.Redis.from_url(broker).delete(registry.SCHEDULING_QUEUE)

        stack.start_service("web")
        stack.start_service("scheduling")
        stack.wait_until_serving()
        with app.connection_for_write(broker) as connection:
            for kind in registry.TASKS * 6:
                app.send_task(kind.task_name, connection=connection)
        jobs = [stack.wait_for_state(job_id) for job_id in (first, second)]
        assert [(job["state"], len(job["attempts"])) for job in jobs] == [("succeeded", 1)] * 2
        assert runs.read_text() == "ran\nran\n"
