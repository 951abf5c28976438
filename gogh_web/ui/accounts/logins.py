"""The three ways to log in: by password, by one-time link, and by single sign-on."""

import secrets
from typing import Any

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from gogh_web.accounts import identities, login_limits
from gogh_web.accounts.addresses import site_url_of
from gogh_web.accounts.models import LoginLink, User
from gogh_web.cluster.models import Node
from gogh_web.ui.accounts.own import allow_password_reset
from gogh_web.ui.context import viewer_of
from gogh_web.ui.parts.forms import done
from scheduler.errors import InputError

_SSO_PENDING = "sso_pending"


class LimitedForm(AuthenticationForm):
    wait_s = 0

    def clean(self) -> dict[str, Any]:
        if not self.cleaned_data.keys() >= {"username", "password"}:
            return self.cleaned_data
        assert self.request
        try:
            booking = login_limits.book_try(self.request, self.cleaned_data["username"])
        except login_limits.TooManyTriesError as refusal:
            self.wait_s = refusal.wait_s
            raise ValidationError(str(refusal)) from None
        cleaned = super().clean()
        login_limits.forgive(booking)
        return cleaned


class PasswordLogin(LoginView):
    template_name = "accounts/login.html"
    form_class = LimitedForm
    http_method_names = ["get", "head", "post"]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return {**super().get_context_data(**kwargs), "has_sso": bool(settings.OIDC_ISSUER)}

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        response = super().form_valid(form)
        login_limits.remember_browser(response, form.get_user().get_username())
        return response

    def form_invalid(self, form: Any) -> HttpResponse:
        response = super().form_invalid(form)
        if form.wait_s:
            response.status_code = 429
            response["Retry-After"] = form.wait_s
        return response


@login_not_required
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def login_link(request: HttpRequest, secret: str) -> HttpResponse:
    """Only its page's button spends it, since chat previews and mail scanners fetch links."""
    if request.method != "POST" and (link := LoginLink.find(secret)):
        return render(request, "accounts/link.html", {"person": link.user})
    if request.method == "POST" and (user := LoginLink.redeem(secret)):
        login(request, user)
        allow_password_reset(request)
        response = redirect("password" if _needs_a_password(user) else "overview")
        login_limits.remember_browser(response, user.username)
        return response
    if request.user.is_authenticated:
        return redirect("overview")
    return render(request, "accounts/spent_link.html", status=410)


def _needs_a_password(user: User) -> bool:
    """Not with single sign-on, nor as the admin for whom `up` prints a link at each start."""
    has_sso = user.identities.filter(issuer=settings.OIDC_ISSUER).exists()
    return not (has_sso or Node.objects.filter(first_admin=user).exists())


@login_not_required
@require_POST
def sso_login(request: HttpRequest) -> HttpResponse:
    wanted = request.POST.get("next", "")
    is_ours = url_has_allowed_host_and_scheme(wanted, request.get_host()) and wanted.startswith("/")
    return _send_to_provider(request, next=wanted if is_ours else reverse("overview"))


@require_POST
def sso_connect(request: HttpRequest) -> HttpResponse:
    return _send_to_provider(request, connect=viewer_of(request).pk)


def _send_to_provider(request: HttpRequest, **pending: object) -> HttpResponse:
    if not settings.OIDC_ISSUER:
        raise Http404
    from gogh_web.accounts import oidc  # slow to load, and most sites have no use for it

    state = secrets.token_urlsafe(32)
    request.session[_SSO_PENDING] = {"state": state, **pending}
    try:
        return oidc.send_to_provider(request, site_url_of(request) + reverse("sso-return"), state)
    except oidc.ProviderError as error:
        return _failed(request, str(error), 502)


@login_not_required
@never_cache
@require_GET
def sso_return(request: HttpRequest) -> HttpResponse:
    if not settings.OIDC_ISSUER:
        raise Http404
    from gogh_web.accounts import oidc

    pending = request.session.get(_SSO_PENDING, {})
    is_awaited = pending and pending["state"] == request.GET.get("state")
    if not is_awaited or pending.get("connect", request.user.pk) != request.user.pk:
        return _failed(request, "This login has expired, or began in another browser.", 400)
    del request.session[_SSO_PENDING]
    if refusal := request.GET.get("error"):
        cause = request.GET.get("error_description") or refusal
        return _failed(request, f"The provider did not log you in: {cause[:300]}", 403)
    try:
        person = oidc.person_returning(request)
        if "connect" in pending:
            identities.connect(viewer_of(request), person)
            return done(request, "You can now log in by single sign-on.", "account")
        login(request, identities.user_for(person))
    except oidc.ProviderError as error:
        return _failed(request, str(error), 502)
    except InputError as error:
        return _failed(request, str(error), 403)
    return redirect(pending["next"])


def _failed(request: HttpRequest, cause: str, status: int) -> HttpResponse:
    return render(request, "accounts/sso_failed.html", {"cause": cause}, status=status)
