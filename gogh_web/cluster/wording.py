"""Says in a sentence whose jobs a node runs, and what of it is out of service."""

from collections.abc import Collection, Sequence

from gogh_web.cluster.models import Gpu, Node


def access_sentence(node: Node, *, for_admin: bool) -> str:
    """The rule of `access`. Only admins are given names."""
    if node.observes:
        return "It runs no jobs: its agent only meters."
    own = f"the agent's account, {node.agent_account}" if node.agent_account else "its agent"
    if node.switches_users:
        rule = "It runs each user's jobs as the Unix account that they are mapped to"
        if node.first_admin:
            whose = f"{node.first_admin}'s" if for_admin else "the first admin's"
            return f"{rule}, and {whose} as {node.agent_account}."
        return f"{rule}."
    names = {user.username for user in (*node.allowed_users.all(), node.first_admin) if user}
    if node.allows_everyone:
        whose = "everyone's jobs"
    elif not names:
        whose = "nobody's jobs until an admin allows them"
    else:
        whose = f"the jobs of {', '.join(sorted(names)) if for_admin else 'allowed users'}"
    if node.last_seen_at is None:
        return f"No agent has reported yet. One that is not root will run {whose}."
    return f"It runs {whose}, as {own}."


def down_sentence(node: Node, job_ids: Sequence[int]) -> str:
    jobs = "It had no jobs."
    if job_ids:
        listed = ", ".join(map(str, job_ids))
        jobs = f"Its jobs run again, unless they forbid that: {listed}."
    return f"{node} is down, and takes no job until it is resumed. {jobs}"


def drain_state(jobs: int) -> str:
    return f"draining, {jobs} job{'s' * (jobs > 1)} left" if jobs else "drained and empty"


def outages(node: Node, gpus: Sequence[Gpu], job_ids: Collection[int]) -> list[str]:
    """Why the node, or each of its GPUs, takes no new job. Its status is left to the caller."""
    notes = [f"{drain_state(len(job_ids))}: {node.drained}"] if node.drained else []
    if node.observes:
        notes.append("it only observes")
    return notes + [f"GPU {gpu.index}: {gpu.own_trouble}" for gpu in gpus if gpu.own_trouble]
