"""The admins' page of every user's API tokens and every node's. No secret is stored to show."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from gogh_web.accounts.models import ApiToken
from gogh_web.cluster.models import Node
from gogh_web.operations import node_admin, user_admin
from gogh_web.ui.context import admin_of
from gogh_web.ui.parts.forms import done
from gogh_web.ui.parts.listing import page_of, search_of

TOKENS_PER_PAGE = 50


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    admin_of(request)
    search, of_nodes = search_of(request), request.GET.get("of") == "nodes"
    if of_nodes:
        nodes = Node.objects.exclude(token_digest="", invitation_digest="").order_by("name")
        shown = page_of(request, nodes.filter(name__icontains=search), TOKENS_PER_PAGE)
    else:
        tokens = user_admin.usable_tokens().filter(user__username__icontains=search)
        shown = page_of(request, tokens, TOKENS_PER_PAGE)
    context = {"page": shown, "search": search, "of_nodes": of_nodes}
    return render(request, "admin/tokens.html", context)


@require_POST
def revoke_users(request: HttpRequest, token_id: int) -> HttpResponse:
    admin = admin_of(request)
    token = get_object_or_404(ApiToken, pk=token_id)
    user_admin.revoke_token(admin, token)
    return _back(request, f"Token {token.pk}, of {token.user}, is revoked.")


@require_POST
def revoke_nodes(request: HttpRequest, name: str) -> HttpResponse:
    admin = admin_of(request)
    node = get_object_or_404(Node, name=name.replace("\0", ""))
    node_admin.revoke(admin, node)
    return _back(request, f"The token of {node} is revoked. To let it join again, invite it.")


def _back(request: HttpRequest, message: str) -> HttpResponse:
    return done(request, message, reverse("tokens", query=request.GET))
