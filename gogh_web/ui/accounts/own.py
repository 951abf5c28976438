"""A user's own page: their Unix account, e-mail address, API tokens, password and sign-on."""

import time
from typing import Any

from django import forms
from django.conf import settings
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from gogh_web.accounts.addresses import site_url_of
from gogh_web.accounts.models import ApiToken, User
from gogh_web.cluster.models import Node
from gogh_web.operations import user_admin
from gogh_web.ui.context import viewer_of
from gogh_web.ui.parts.edit_form import EditForm
from gogh_web.ui.parts.forms import done
from gogh_web.ui.parts.shown_once import redirect_showing, render_showing

PASSWORD_RESET_S = 15 * 60
_MAY_RESET_UNTIL = "may_reset_password_until"


class TokenForm(forms.Form):
    name = forms.CharField(
        label="Token name", max_length=100, help_text="Where you will use it, such as “laptop”."
    )


class EmailForm(EditForm):
    email = forms.EmailField(label="E-mail address", required=False, max_length=254)


def allow_password_reset(request: HttpRequest) -> None:
    """A login link is how someone who forgot their password gets to set another."""
    request.session[_MAY_RESET_UNTIL] = time.time() + PASSWORD_RESET_S


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def account(request: HttpRequest) -> HttpResponse:
    user = viewer_of(request)
    sent = {request.POST.get("action"): request.POST}

    password_form = _password_form(request, sent.get("password"))
    if password_form.is_valid():
        return _save_password(request, password_form, "account")

    email_form = EmailForm(sent.get("email"), initial={"email": user.email})
    if email_form.is_valid():
        User.objects.filter(pk=user.pk).update(**email_form.changes())
        return done(request, "Your e-mail address is saved.", "account")

    if "disconnect" in sent:
        user_admin.disconnect_sso(user, user)
        return done(request, "Single sign-on is disconnected.", "account")

    token_form = TokenForm(sent.get("token"))
    if token_form.is_valid():
        _, secret = ApiToken.issue(user, token_form.cleaned_data["name"])
        return redirect_showing(request, request.path, secret=secret)
    context = {
        "password_form": password_form,
        "email_form": email_form,
        "token_form": token_form,
        "tokens": user.tokens.filter(revoked_at=None).order_by("-pk"),
        "projects": user.projects.current().order_by("name"),
        "own_nodes": Node.objects.current().filter(first_admin=user),
        "site_url": site_url_of(request),
        "sends_mail": bool(settings.SMTP_URL),
        "issuer": settings.OIDC_ISSUER,
        "is_connected": user.identities.filter(issuer=settings.OIDC_ISSUER).exists(),
    }
    return render_showing(request, "accounts/account.html", context)


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def password(request: HttpRequest) -> HttpResponse:
    """Where a login link leads."""
    form = _password_form(request, request.POST if request.method == "POST" else None)
    if form.is_valid():
        return _save_password(request, form, "overview")
    context = {"password_form": form, "has_sso": bool(settings.OIDC_ISSUER)}
    return render(request, "accounts/password.html", context)


def _save_password(request: HttpRequest, form: SetPasswordForm, then: str) -> HttpResponse:
    # Saving the whole row would undo what an admin did while the password was being hashed.
    user = form.save(commit=False)
    user.save(update_fields=["password"])
    update_session_auth_hash(request, user)
    request.session.pop(_MAY_RESET_UNTIL, None)
    return done(request, "Your password is set.", then)


def _password_form(request: HttpRequest, data: Any) -> SetPasswordForm:
    user = viewer_of(request)
    may_reset = time.time() < request.session.get(_MAY_RESET_UNTIL, 0)
    needs_old = user.has_usable_password() and not may_reset
    form = (PasswordChangeForm if needs_old else SetPasswordForm)(user, data)
    for field in form.fields.values():
        field.help_text = ""
        field.widget.attrs.pop("autofocus", None)
    form.fields["new_password1"].help_text = "At least 8 characters, and not a common password."
    return form


@require_POST
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    token = get_object_or_404(viewer_of(request).tokens, pk=token_id)
    token.revoke()
    return done(request, f"The token “{token.name}” is revoked.", "account")
