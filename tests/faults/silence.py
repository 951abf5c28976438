"""A node is cut off with jobs of each kind of consent, declared down by mistake, and returns."""

from tests.faults.jobs import Job

_V100 = {"gpu_types": ["v100"], "may_share": False}
_FOR_EVER = "exec sleep 900"


class Silence:
    """`wait` is the run's. The node's long job is the one that says nothing about requeueing."""

    def __init__(self, site, wait):
        self._site, self._wait = site, wait
        self._machine = site.machines[-1]
        self._unseen, self._back = site.folder / "unseen", site.folder / "back"
        unseen, back = (
            f"until [ -e '{gate}' ]; do sleep 0.2; done" for gate in (self._unseen, self._back)
        )
        failure = ("failed", "exit_code", 7)
        script, fields = f"{unseen}; note ready; exit 7", {**_V100, "requeue": False}
        self._once = Job(self._diary("once"), "unreachable", script, "", failure, fields)
        self._finishes = self._requeued("finished", unseen, _FOR_EVER, winner=1)
        self._leads = self._requeued("further", back, _FOR_EVER, winner=1)
        self._is_overtaken = self._requeued("overtaken", _FOR_EVER, "true", winner=2)
        self._twice = [self._finishes, self._leads, self._is_overtaken]
        self.jobs = [self._once, *self._twice]

    def inflict(self, submit, long_job, is_hurried):
        others = [one.name for one in self._site.machines if one != self._machine]
        self._act("drain", others, reason="the jobs are for one node")
        submit()
        self._wait(lambda: all(job.entries("started") for job in self.jobs), "the first runs")
        self._act("resume", others)
        self._once.is_cut_off = long_job.is_cut_off = True
        with self._site.cut_off(self._machine, is_hurried):
            self._wait(
                lambda: all(len(job.entries("started")) > 1 for job in self._twice), "reruns"
            )
            self._wait(lambda: self._state(self._is_overtaken) == "succeeded", "a rerun to end")
            self._unseen.touch()
            self._wait(
                lambda: self._once.entries("ready") and self._finishes.entries("ready"), "ends"
            )
            assert {self._state(job) for job in (self._once, long_job)} == {"running"}
            self._act("drain", [self._machine.name], down=True)
            assert [self._state(job) for job in (self._once, long_job)] == ["failed", "queued"]
        self._wait(lambda: self._state(long_job) == "running", "the node to return")
        self._act("resume", [self._machine.name])
        self._back.touch()

    def _requeued(self, name, first, second, winner):
        script = f"if [ $GOGH_ATTEMPT = 1 ]; then {first}; else {second}; fi; note ready"
        fields = {**_V100, "requeue": True}
        return Job(self._diary(name), "requeued", script, fields=fields, winner=winner)

    def _diary(self, name):
        return self._site.folder / "diaries" / name

    def _state(self, job):
        return self._site.stack.get(f"jobs/{min(job.ids)}/")["state"]

    def _act(self, action, names, **body):
        for name in names:
            status, answer = self._site.stack.request("POST", f"nodes/{name}/{action}/", body)
            assert status == 200, answer
