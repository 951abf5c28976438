"""The pages' addresses. The `gogh` command prints /jobs/ID/, so that one must stay."""

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import LogoutView
from django.urls import path
from django.views.decorators.http import require_safe
from django.views.generic import RedirectView

from gogh_web.ui import fairness
from gogh_web.ui.accounts import logins, own
from gogh_web.ui.admin import audit, housekeeping, policy, projects, rounds, tokens, users
from gogh_web.ui.catalog import rows as catalog_rows
from gogh_web.ui.catalog import views as catalog
from gogh_web.ui.energy import monthly, tariff
from gogh_web.ui.energy import views as energy
from gogh_web.ui.jobs import actions, detail, export, log_download, table
from gogh_web.ui.new_job import views as new_job
from gogh_web.ui.nodes import partitions
from gogh_web.ui.nodes import views as nodes
from gogh_web.ui.overview import views as overview
from gogh_web.ui.placements import views as placements
from gogh_web.ui.planner import views as planner
from gogh_web.ui.predictions import views as predictions

_favicon = RedirectView.as_view(url="/static/favicon.svg")

urlpatterns = [
    path("", overview.page, name="overview"),
    path("placements/", placements.page, name="placements"),
    path("predictions/", predictions.page, name="predictions"),
    path("catalog/", catalog.page, name="catalog"),
    *catalog_rows.routes,
    path("nodes/", nodes.page, name="nodes"),
    path("nodes/partitions/", partitions.page, name="partitions"),
    path("nodes/<int:row_id>/manage/", housekeeping.page, {"kind": "node"}, name="manage-node"),
    path("favicon.ico", login_not_required(require_safe(_favicon))),
    # Jobs
    path("jobs/new/", new_job.page, name="new-job"),
    path("jobs/new/command/", new_job.preview_command, name="preview-command"),
    path("jobs/new/estimate/", new_job.preview_estimate, name="preview-estimate"),
    path("jobs/", table.page, name="jobs"),
    path("jobs/export.csv", export.download, name="export-jobs"),
    path("jobs/selected/", actions.act_on_selected, name="selected-jobs"),
    path("jobs/erase-environment/", actions.erase_environments, name="erase-environments"),
    path("jobs/<int:job_id>/", detail.page, name="job"),
    path("jobs/<int:job_id>/log.txt", log_download.download, name="job-log"),
    path("jobs/<int:job_id>/cancel/", actions.act, {"action": "cancel"}, name="cancel-job"),
    path("jobs/<int:job_id>/hold/", actions.act, {"action": "hold"}, name="hold-job"),
    path("jobs/<int:job_id>/release/", actions.act, {"action": "release"}, name="release-job"),
    path("jobs/<int:job_id>/requeue/", actions.act, {"action": "requeue"}, name="requeue-job"),
    path("jobs/<int:job_id>/resubmit/", actions.resubmit, name="resubmit-job"),
    path("jobs/<int:job_id>/scale/", actions.scale, name="scale-job"),
    path("jobs/<int:job_id>/time-limit/", actions.set_time_limit, name="limit-job"),
    path(
        "jobs/<int:job_id>/erase-environment/", actions.erase_environment, name="erase-environment"
    ),
    # Fair share
    path("shares/", fairness.page, name="fair-share"),
    path("shares/users/<str:name>/", fairness.edit, {"kind": "user"}, name="user-share"),
    path("shares/projects/<str:name>/", fairness.edit, {"kind": "project"}, name="project-share"),
    # Energy
    path("energy/", energy.page, name="energy"),
    path("energy/report/", monthly.page, name="energy-report"),
    path("energy/tariff/", tariff.page, name="tariff"),
    path("energy/tariff/<int:tariff_id>/withdraw/", tariff.withdraw, name="withdraw-tariff"),
    path("energy/tariff/<int:tariff_id>/correct/", tariff.correct, name="correct-tariff"),
    # The planner
    path("planner/", planner.page, name="planner"),
    path("planner/hints/drop/", planner.drop_hints, name="drop-hints"),
    path("planner/<int:plan_id>/", planner.detail, name="plan"),
    path("planner/<int:plan_id>/again/", planner.again, name="plan-again"),
    path("planner/<int:plan_id>/json/", planner.download, name="plan-json"),
    path("planner/<int:plan_id>/cancel/", planner.cancel, name="cancel-plan"),
    path("planner/<int:plan_id>/delete/", planner.delete, name="delete-plan"),
    path("planner/<int:plan_id>/adopt/", planner.adopt, name="adopt-hints"),
    # One's own account
    path("login/", logins.PasswordLogin.as_view(), name="login"),
    path("login/link/<str:secret>/", logins.login_link, name="login-link"),
    path("login/sso/", logins.sso_login, name="sso-login"),
    path("login/sso/return/", logins.sso_return, name="sso-return"),
    path("logout/", login_not_required(LogoutView.as_view()), name="logout"),
    path("account/", own.account, name="account"),
    path("account/password/", own.password, name="password"),
    path("account/sso/connect/", logins.sso_connect, name="sso-connect"),
    path("account/tokens/<int:token_id>/revoke/", own.revoke_token, name="revoke-token"),
    # Admins
    path("users/", users.user_list, name="users"),
    path("users/<int:user_id>/", users.user_page, name="user"),
    path("users/<int:row_id>/manage/", housekeeping.page, {"kind": "user"}, name="manage-user"),
    path("projects/", projects.page, name="projects"),
    path(
        "projects/<int:row_id>/manage/",
        housekeeping.page,
        {"kind": "project"},
        name="manage-project",
    ),
    path(
        "projects/<int:project_id>/remove/<int:user_id>/",
        projects.remove_member,
        name="remove-member",
    ),
    path("tokens/", tokens.page, name="tokens"),
    path("tokens/<int:token_id>/revoke/", tokens.revoke_users, name="revoke-user-token"),
    path("tokens/nodes/<str:name>/revoke/", tokens.revoke_nodes, name="revoke-node-token"),
    path("policy/", policy.page, name="policy"),
    path("rounds/", rounds.page, name="rounds"),
    path("audit/", audit.page, name="audit"),
]
