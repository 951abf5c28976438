"""What each route answers to each kind of caller. test_every_route.py holds the site to it.

A row is the request, the statuses in the order of ROLES, and a body if it needs one. The owner's
jobs are {running}, {waiting} and {service}. {theirs} is the outsider's, and shares a GPU with
{running}; {theirs_waiting} waits for that GPU. The node whose token is used runs none of them.
{plan} is queued, and {snapshot} is the owner's.
"""

ROLES = ("owner", "teammate", "outsider", "admin", "anonymous", "node")
LOGIN = "sent to the login page"


def api(owner, teammate, outsider, admin):
    return (owner, teammate, outsider, admin, 401, 401)


def page(owner, teammate, outsider, admin):
    return (owner, teammate, outsider, admin, LOGIN, LOGIN)


def users(status):
    return (status,) * 4


def project(status):
    return (status, status, 404, status)


def owner_or_admin(status):
    return (status, 403, 404, status)


def admins(status):
    return (403, 403, 403, status)


def anybody(status):
    return (status,) * 6


def nodes(status):
    return (401,) * 5 + (status,)


OUTSIDERS_OWN = (404, 404, 200, 200)
ALL_THREE = {"ids": ["{running}", "{waiting}", "{service}"]}

TABLE = [
    # Agents
    ("POST /api/v1/agent/report/", nodes(200), "{report}"),
    ("POST /api/v1/agent/heartbeat/", nodes(200)),
    ("GET /api/v1/agent/wait/?revision=-1", nodes(200)),
    ("POST /api/v1/agent/join/", anybody(401)),
    # Jobs
    ("GET /api/v1/jobs/", api(*users(200))),
    ("GET /api/v1/jobs/?array={waiting}&fold=true&user={owner}", api(*users(200))),
    ("POST /api/v1/jobs/", api(*users(201)), {"command": ["true"]}),
    ("POST /api/v1/jobs/", api(201, 201, 400, 201), {"command": ["true"], "project": "{project}"}),
    (
        "POST /api/v1/jobs/",
        api(201, 201, 400, 201),
        {"command": ["true"], "dependency": "afterok:{running}"},
    ),
    ("POST /api/v1/jobs/cancel/", api(200, 403, 403, 200), {"user": "{owner}"}),
    ("POST /api/v1/jobs/hold/", api(200, 403, 403, 200), {"user": "{owner}"}),
    ("POST /api/v1/jobs/release/", api(200, 403, 403, 200), {"user": "{owner}"}),
    ("POST /api/v1/jobs/cancel/", api(*users(200)), ALL_THREE),
    ("POST /api/v1/jobs/hold/", api(*users(200)), {"project": "{project}"}),
    ("POST /api/v1/jobs/release/", api(*users(200)), {"array": "{waiting}"}),
    ("POST /api/v1/jobs/resubmit/", api(*users(200)), ALL_THREE),
    ("GET /api/v1/jobs/{running}/", api(*project(200))),
    ("GET /api/v1/jobs/{running}/?environment=true", api(*project(200))),
    ("GET /api/v1/jobs/?environment=true", api(*users(200))),
    ("POST /api/v1/jobs/{running}/erase-environment/", api(*owner_or_admin(409))),
    ("POST /api/v1/jobs/erase-environment/", api(200, 403, 403, 200), {"user": "{owner}"}),
    ("POST /api/v1/jobs/erase-environment/", api(*users(200)), ALL_THREE),
    ("PATCH /api/v1/jobs/{running}/", api(*owner_or_admin(200)), {"time_limit_s": 3600}),
    ("GET /api/v1/jobs/{running}/events/", api(*project(200))),
    ("GET /api/v1/jobs/{running}/log/", api(*project(200))),
    ("GET /api/v1/jobs/{running}/profile/", api(*project(200))),
    ("GET /api/v1/jobs/{running}/usage/", api(*project(200))),
    ("GET /api/v1/jobs/{waiting}/script/", api(*project(200))),
    ("GET /api/v1/jobs/{theirs}/", api(*OUTSIDERS_OWN)),
    ("GET /api/v1/jobs/{theirs}/events/", api(*OUTSIDERS_OWN)),
    ("GET /api/v1/jobs/{theirs}/profile/", api(*OUTSIDERS_OWN)),
    ("PATCH /api/v1/jobs/{waiting}/", api(*owner_or_admin(200)), {"priority": -1}),
    ("PATCH /api/v1/jobs/{service}/", api(*owner_or_admin(200)), {"max_replicas": 2}),
    ("POST /api/v1/jobs/{running}/cancel/", api(*owner_or_admin(200))),
    ("POST /api/v1/jobs/{service}/hold/", api(*owner_or_admin(200))),
    ("POST /api/v1/jobs/{waiting}/release/", api(*owner_or_admin(200))),
    ("POST /api/v1/jobs/{running}/requeue/", api(*owner_or_admin(200))),
    ("POST /api/v1/jobs/requeue/", api(200, 403, 403, 200), {"user": "{owner}"}),
    ("POST /api/v1/jobs/{running}/signal/", api(*owner_or_admin(200)), {"signal": "USR1"}),
    ("POST /api/v1/jobs/check/", api(*users(200)), {"command": ["true"]}),
    ("GET /api/v1/jobs/summaries/", api(*users(200))),
    ("GET /api/v1/jobs/summaries/?id={running}&id={theirs}&user={owner}", api(*users(200))),
    ("POST /api/v1/jobs/{running}/resubmit/", api(201, 403, 404, 403)),
    ("POST /api/v1/jobs/{running}/tunnel/", api(201, 403, 404, 403)),
    # Snapshots of directories
    ("GET /api/v1/snapshots/", api(*users(200))),
    ("POST /api/v1/snapshots/", api(*users(201)), {"entries": [{"path": "a"}]}),
    ("POST /api/v1/snapshots/{snapshot}/chunks/", api(200, 404, 404, 404), {"chunks": []}),
    ("POST /api/v1/jobs/", api(201, 400, 400, 400), {"command": ["ls"], "snapshot": "{snapshot}"}),
    ("GET /api/v1/snapshots/own/", api(*users(403))),
    # Accounts
    ("GET /api/v1/me/", api(*users(200))),
    ("PATCH /api/v1/me/", api(*users(200)), {"email": "a@example.org"}),
    ("GET /api/v1/tokens/", api(*users(200))),
    ("POST /api/v1/tokens/", api(*users(201)), {"name": "laptop"}),
    ("DELETE /api/v1/tokens/{token}/", api(204, 404, 404, 404)),
    ("GET /api/v1/users/", api(*admins(200))),
    ("POST /api/v1/users/", api(*admins(201)), {"username": "new"}),
    ("GET /api/v1/users/{owner}/", api(*admins(200))),
    ("PATCH /api/v1/users/{owner}/", api(*admins(200)), {"unix_name": "other"}),
    ("DELETE /api/v1/users/teammate/", api(*admins(204))),
    ("POST /api/v1/users/{owner}/link/", api(*admins(201))),
    ("GET /api/v1/projects/", api(*admins(200))),
    ("POST /api/v1/projects/", api(*admins(201)), {"name": "new"}),
    ("GET /api/v1/projects/{project}/", api(*admins(200))),
    ("PATCH /api/v1/projects/{project}/", api(*admins(200)), {"name": "new"}),
    ("DELETE /api/v1/projects/{project}/", api(*admins(400))),
    ("POST /api/v1/projects/admin/retire/", api(*admins(200))),
    ("POST /api/v1/projects/admin/restore/", api(*admins(200))),
    ("PUT /api/v1/projects/{project}/members/outsider/", api(*admins(200))),
    ("DELETE /api/v1/projects/{project}/members/teammate/", api(*admins(200))),
    ("GET /api/v1/audit/", api(*admins(200))),
    # The cluster
    ("GET /api/v1/nodes/", api(*users(200))),
    ("GET /api/v1/nodes/node-a/", api(*users(200))),
    ("GET /api/v1/node-summaries/", api(*users(200))),
    ("POST /api/v1/nodes/node-a/allow/", api(*admins(200)), {"users": ["outsider"]}),
    ("POST /api/v1/nodes/node-a/disallow/", api(*admins(200)), {"everyone": True}),
    ("POST /api/v1/nodes/node-a/drain/", api(*admins(200)), {"reason": "a fan"}),
    ("POST /api/v1/nodes/node-a/ignore-foreign/", api(*admins(200))),
    ("POST /api/v1/nodes/node-a/keep-awake/", api(*admins(200))),
    ("POST /api/v1/nodes/node-a/wake/", api(*admins(400))),
    ("POST /api/v1/nodes/node-a/resume/", api(*admins(200))),
    ("POST /api/v1/nodes/new/invite/", api(*admins(201))),
    ("DELETE /api/v1/nodes/node-b/invite/", api(*admins(400))),
    ("PATCH /api/v1/nodes/node-b/", api(*admins(200)), {"name": "new"}),
    ("DELETE /api/v1/nodes/node-b/", api(*admins(400))),
    ("POST /api/v1/nodes/node-b/retire/", api(*admins(200))),
    ("POST /api/v1/nodes/node-b/restore/", api(*admins(200))),
    ("GET /api/v1/partitions/", api(*users(200))),
    ("POST /api/v1/partitions/", api(*admins(201)), {"name": "new", "nodes": "node-a"}),
    ("GET /api/v1/partitions/private/", api(*users(200))),
    ("PATCH /api/v1/partitions/private/", api(*admins(200)), {"max_time_s": 60}),
    ("DELETE /api/v1/partitions/private/", api(*admins(200))),
    *(
        row
        for kind in ("features", "gpu-nicknames")
        for row in (
            (f"GET /api/v1/{kind}/", api(*users(200))),
            (f"PUT /api/v1/{kind}/new/", api(*admins(200)), {"nodes": ["node-a"]}),
            (f"DELETE /api/v1/{kind}/new/", api(*admins(404))),
        )
    ),
    ("POST /api/v1/sinfo/import/", api(*admins(200)), {"text": "PARTITION NODELIST\nnew node-a"}),
    ("GET /api/v1/shares/", api(*users(200))),
    ("PATCH /api/v1/shares/users/{owner}/", api(*admins(200)), {"shares": 2}),
    ("PATCH /api/v1/shares/projects/{project}/", api(*admins(200)), {"shares": 2}),
    ("GET /api/v1/policy/", api(*admins(200))),
    ("PATCH /api/v1/policy/", api(*admins(200)), {"moves": False}),
    ("GET /api/v1/rounds/", api(*admins(200))),
    ("GET /api/v1/user-tokens/", api(*admins(200))),
    ("DELETE /api/v1/user-tokens/{token}/", api(*admins(204))),
    ("GET /api/v1/node-tokens/", api(*admins(200))),
    ("DELETE /api/v1/node-tokens/node-a/", api(*admins(204))),
    ("POST /api/v1/catalog/import/", api(*admins(415))),
    ("GET /api/v1/catalog/export/csv/", api(*users(200))),
    ("GET /api/v1/predictions/", api(*users(200))),
    ("GET /api/v1/catalog/rows/", api(*users(200))),
    ("PATCH /api/v1/catalog/rows/{row}/", api(*admins(200)), {"throughput": 5}),
    ("DELETE /api/v1/catalog/rows/{row}/", api(*admins(204))),
    ("POST /api/v1/catalog/rows/remove/", api(*admins(200)), {"ids": ["{row}"]}),
    ("GET /api/v1/models/", api(*users(200))),
    ("GET /api/v1/energy/", api(*users(200))),
    ("GET /api/v1/energy/csv/?by=job", api(*users(200))),
    ("GET /api/v1/energy/csv/?by=job&project={project}", api(*project(200))),
    ("GET /api/v1/energy/projects/{project}/", api(*project(200))),
    ("GET /api/v1/tariffs/", api(*admins(200))),
    ("POST /api/v1/tariffs/", api(*admins(201)), {"currency": "EUR", "price_per_kwh": 0.2}),
    ("PATCH /api/v1/tariffs/999/", api(*admins(404)), {"pue": 1.2}),
    ("DELETE /api/v1/tariffs/999/", api(*admins(404))),
    ("POST /api/v1/estimate/", api(200, 200, 400, 200), {"model": "m", "project": "{project}"}),
    ("GET /api/v1/plans/", api(*admins(200))),
    ("POST /api/v1/plans/", api(*admins(400)), {"budget": 1000}),
    ("GET /api/v1/plans/{plan}/", api(*admins(200))),
    ("DELETE /api/v1/plans/{plan}/", api(*admins(204))),
    ("POST /api/v1/plans/{plan}/cancel/", api(*admins(200))),
    ("POST /api/v1/plans/{plan}/adopt/", api(*admins(409))),
    ("GET /api/v1/hints/", api(*admins(200))),
    ("DELETE /api/v1/hints/", api(*admins(204))),
    ("GET /api/v1/schema/?format=json", api(*users(200))),
    *(
        (f"{method} /api/v1/none/", anybody(404))
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
    ),
    # Monitors
    ("GET /healthz", anybody(200)),
    ("GET /readyz", anybody(200)),
    ("GET /metrics", api(*admins(200))),
    # Pages
    ("GET /", page(*users(200))),
    ("GET /placements/", page(*users(200))),
    ("GET /energy/", page(*users(200))),
    ("GET /energy/report/", page(*users(200))),
    ("GET /energy/report/?project={project}", page(*project(200))),
    ("GET /energy/tariff/", page(*admins(200))),
    ("POST /energy/tariff/", page(*admins(302)), {"currency": "EUR", "price_per_kwh": "0.2"}),
    ("POST /energy/tariff/999/withdraw/", page(*admins(302))),
    ("GET /energy/tariff/999/correct/", page(*admins(404))),
    ("POST /energy/tariff/999/correct/", page(*admins(404))),
    ("GET /predictions/", page(*users(200))),
    ("GET /predictions/?made=mid_run", page(*users(200))),
    ("GET /jobs/", page(*users(200))),
    ("GET /jobs/?array={waiting}", page(*project(200))),
    ("GET /jobs/?q={running}", page(*users(200))),
    ("GET /jobs/?sort=-energy&user={owner}&project={project}", page(*users(200))),
    ("GET /jobs/export.csv", page(*users(200))),
    ("GET /jobs/export.csv?array={waiting}", page(*project(200))),
    ("GET /jobs/new/", page(*users(200))),
    ("POST /jobs/new/", page(*users(200)), {"project": "{project}"}),
    ("POST /jobs/new/command/", page(*users(200)), {"command": "true", "project": "{project}"}),
    ("POST /jobs/new/estimate/", page(*users(200)), {"command": "true", "gpus": 999}),
    ("POST /jobs/selected/", page(*users(302)), {"action": "cancel", "jobs": "{running}"}),
    ("POST /jobs/selected/", page(*users(302)), {"action": "release", "arrays": "{waiting}"}),
    ("POST /jobs/selected/?user={owner}", page(*users(302)), {"action": "cancel-all"}),
    ("GET /jobs/{running}/", page(*project(200))),
    ("GET /jobs/{running}/log.txt", page(*project(200))),
    ("GET /jobs/{waiting}/", page(*project(200))),
    ("GET /jobs/{theirs}/", page(*OUTSIDERS_OWN)),
    ("GET /jobs/{theirs_waiting}/", page(*OUTSIDERS_OWN)),
    ("POST /jobs/{running}/cancel/", page(*owner_or_admin(302))),
    ("POST /jobs/{service}/hold/", page(*owner_or_admin(302))),
    ("POST /jobs/{waiting}/release/", page(*owner_or_admin(302))),
    ("POST /jobs/{running}/requeue/", page(*owner_or_admin(302))),
    ("POST /jobs/selected/", page(*users(302)), {"action": "requeue", "jobs": "{running}"}),
    ("POST /jobs/{running}/resubmit/", page(302, 403, 404, 403)),
    ("POST /jobs/{service}/scale/", page(*owner_or_admin(302)), {"max_replicas": 2}),
    ("GET /jobs/{running}/?environment=true", page(*project(200))),
    ("POST /jobs/{running}/time-limit/", page(*owner_or_admin(302)), {"time_limit": "1h"}),
    ("POST /jobs/{running}/erase-environment/", page(*owner_or_admin(302))),
    ("POST /jobs/erase-environment/?user={owner}", page(*users(302))),
    ("GET /nodes/", page(*users(200))),
    ("POST /nodes/", page(*admins(302)), {"action": "drain", "node": "node-a", "reason": "a fan"}),
    ("GET /nodes/partitions/?edit=private", page(*users(200))),
    (
        "POST /nodes/partitions/",
        page(*admins(302)),
        {"action": "remove", "removal-name": "private"},
    ),
    ("GET /shares/", page(*users(200))),
    ("GET /shares/users/{owner}/", page(*admins(200))),
    ("POST /shares/users/{owner}/", page(*admins(302)), {"shares": 2}),
    ("GET /shares/projects/{project}/", page(*admins(200))),
    ("POST /shares/projects/{project}/", page(*admins(302)), {"shares": 2}),
    ("GET /users/", page(*admins(200))),
    ("POST /users/", page(*admins(302)), {"username": "new"}),
    ("GET /users/{owner_id}/", page(*admins(200))),
    ("POST /users/{owner_id}/", page(*admins(302)), {"action": "link"}),
    *(
        row
        for path in ("users/{owner_id}", "projects/{project_id}", "nodes/{node_id}")
        for row in (
            (f"GET /{path}/manage/", page(*admins(200))),
            (f"POST /{path}/manage/", page(*admins(302)), {"action": "rename", "name": "new"}),
        )
    ),
    ("GET /projects/", page(*admins(200))),
    ("POST /projects/", page(*admins(302)), {"project": "{project}", "users": "outsider"}),
    ("POST /projects/{project_id}/remove/{owner_id}/", page(*admins(302))),
    ("GET /catalog/", page(*users(200))),
    ("GET /catalog/?map=pairs", page(*users(200))),
    ("POST /catalog/", page(*admins(400))),
    ("GET /catalog/rows/", page(*users(200))),
    ("GET /catalog/rows/{row}/", page(*admins(200))),
    ("POST /catalog/rows/{row}/", page(*admins(302)), {"throughput": 5}),
    ("POST /catalog/rows/remove/", page(*admins(200)), {"ids": "{row}"}),
    ("GET /tokens/", page(*admins(200))),
    ("POST /tokens/{token}/revoke/", page(*admins(302))),
    ("POST /tokens/nodes/node-a/revoke/", page(*admins(302))),
    ("GET /policy/", page(*admins(200))),
    ("POST /policy/", page(*admins(302)), {"speed_price_w": 50}),
    ("GET /rounds/", page(*admins(200))),
    ("GET /audit/", page(*admins(200))),
    ("GET /planner/", page(*admins(200))),
    ("POST /planner/", page(*admins(400)), {"budget": 1000}),
    ("GET /planner/{plan}/", page(*admins(200))),
    ("GET /planner/{plan}/again/", page(*admins(200))),
    ("GET /planner/{plan}/json/", page(*admins(404))),
    ("POST /planner/{plan}/cancel/", page(*admins(302))),
    ("POST /planner/{plan}/delete/", page(*admins(302))),
    ("POST /planner/{plan}/adopt/", page(*admins(302))),
    ("POST /planner/hints/drop/", page(*admins(302))),
    ("GET /account/", page(*users(200))),
    ("POST /account/", page(*users(302)), {"action": "token", "name": "laptop"}),
    ("GET /account/password/", page(*users(200))),
    ("POST /account/password/", page(*users(200))),
    ("POST /account/tokens/{token}/revoke/", page(302, 404, 404, 404)),
    # Logging in. This site has no single sign-on.
    ("POST /account/sso/connect/", page(*users(404))),
    ("POST /login/sso/", anybody(404)),
    ("GET /login/sso/return/", anybody(404)),
    ("GET /login/", anybody(200)),
    ("POST /login/", anybody(200), {"username": "admin", "password": "wrong"}),
    ("GET /login/link/wrong/", (302, 302, 302, 302, 410, 410)),
    ("POST /login/link/wrong/", (302, 302, 302, 302, 410, 410)),
    ("POST /logout/", anybody(LOGIN)),
    ("GET /favicon.ico", anybody(302)),
]
