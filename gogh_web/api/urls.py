from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, JsonResponse
from django.urls import path, re_path
from django.views.decorators.csrf import csrf_exempt
from rest_framework.routers import SimpleRouter

from gogh_web.api import (
    allocator,
    audit,
    catalog,
    directory_snapshots,
    energy,
    estimates,
    fairness,
    jobs,
    node_summaries,
    nodes,
    partitions,
    plans,
    schema,
    tariffs,
    tokens,
    users,
)


@login_not_required
@csrf_exempt
def no_such_route(request: HttpRequest) -> JsonResponse:
    hint = "" if request.path.endswith("/") else " Routes end with a slash."
    return JsonResponse({"detail": f"No such route.{hint}"}, status=404)


router = SimpleRouter()
router.register("jobs", jobs.JobViewSet, "api-job")
router.register("tokens", tokens.TokenViewSet, "api-token")
router.register("users", users.UserViewSet, "api-user")
router.register("projects", users.ProjectViewSet, "api-project")
router.register("plans", plans.PlanViewSet, "api-plan")
router.register("nodes", nodes.NodeViewSet, "api-node")
router.register("partitions", partitions.PartitionViewSet, "api-partition")
router.register("features", partitions.FeatureViewSet, "api-feature")
router.register("gpu-nicknames", partitions.NicknameViewSet, "api-gpu-nickname")
router.register("user-tokens", tokens.UserTokenViewSet, "api-user-token")
router.register("node-tokens", tokens.NodeTokenViewSet, "api-node-token")

urlpatterns = [
    *router.urls,
    path("me/", users.Me.as_view()),
    path("node-summaries/", node_summaries.summaries),
    path("sinfo/import/", partitions.SinfoImport.as_view()),
    *directory_snapshots.routes,
    *fairness.routes,
    path("models/", estimates.ModelVersionList.as_view()),
    path("policy/", allocator.Policy.as_view()),
    path("rounds/", allocator.RoundList.as_view()),
    *catalog.routes,
    path("hints/", plans.AdoptedHints.as_view()),
    path("audit/", audit.AuditList.as_view()),
    *energy.routes,
    *tariffs.routes,
    path("estimate/", estimates.estimate),
    *schema.routes,
    re_path("", no_such_route),
]
