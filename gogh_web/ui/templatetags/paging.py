"""The links between the pages of a long list."""

from django import template

register = template.Library()


@register.simple_tag(takes_context=True)
def page_url(context: template.Context, parameter: str, number: int) -> str:
    """The address of another page of one list, with the filters and other lists unchanged."""
    query = context["request"].GET.copy()
    query[parameter] = number
    return f"?{query.urlencode()}"
