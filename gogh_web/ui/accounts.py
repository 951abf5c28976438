"""Logging in by one-time link, and a user's own password and API tokens."""

from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login, update_session_auth_hash
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from gogh_web.accounts.models import ApiToken, LoginLink
from gogh_web.ui.context import viewer_of


class TokenForm(forms.Form):
    name = forms.CharField(
        label="Token name", max_length=100, help_text="Where you will use it, such as “laptop”."
    )


@login_not_required
@never_cache
@require_GET
def login_link(request: HttpRequest, secret: str) -> HttpResponse:
    if user := LoginLink.redeem(secret):
        login(request, user)
    response: HttpResponse
    if request.user.is_authenticated:
        response = redirect("placements")
    else:
        response = render(request, "accounts/spent_link.html", status=410)
    response["Referrer-Policy"] = "no-referrer"
    return response


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def account(request: HttpRequest) -> HttpResponse:
    user = viewer_of(request)
    action = request.POST.get("action")
    has_password = user.has_usable_password()
    form_class = PasswordChangeForm if has_password else SetPasswordForm
    password_form = form_class(user, request.POST if action == "password" else None)
    if password_form.is_valid():
        update_session_auth_hash(request, password_form.save())
        messages.success(request, "Your password is set.")
        return redirect("account")
    for field in password_form.fields.values():
        field.help_text = ""
        field.widget.attrs.pop("autofocus", None)

    context: dict[str, Any] = {}
    token_form = TokenForm(request.POST if action == "token" else None)
    if token_form.is_valid():
        # No redirect follows, since the secret would have to be stored to survive one.
        _, context["secret"] = ApiToken.issue(user, token_form.cleaned_data["name"])
        token_form = TokenForm()
    context.update(
        has_password=has_password,
        password_form=password_form,
        token_form=token_form,
        tokens=user.tokens.filter(revoked_at=None).order_by("-pk"),
        projects=user.projects.order_by("name"),
        site_url=_site_url(request),
    )
    return render(request, "accounts/account.html", context)


@require_POST
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    token = get_object_or_404(viewer_of(request).tokens, pk=token_id)
    token.revoke()
    messages.success(request, f"The token “{token.name}” is revoked.")
    return redirect("account")


def _site_url(request: HttpRequest) -> str:
    """The address that this visitor uses. Behind a proxy, only the setting knows its scheme."""
    if urlsplit(settings.PUBLIC_URL).netloc == request.get_host():
        return settings.PUBLIC_URL
    return request.build_absolute_uri("/").rstrip("/")
