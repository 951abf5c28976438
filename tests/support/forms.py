"""What a browser would send of a page's form."""

from bs4 import BeautifulSoup


def as_sent(page, **edited):
    """The page's fields, after these edits. None unticks a box."""
    sent = {}
    for tag in BeautifulSoup(page.text, "html.parser").select("main :is(input, textarea, select)"):
        if tag.name == "textarea":
            value = tag.text.removeprefix("\n")
        elif tag.name == "select":
            value = (tag.find("option", selected=True) or tag.option).get("value")
        elif tag.get("type") == "checkbox":
            value = tag.get("value", "on") if tag.has_attr("checked") else None
        else:
            value = tag.get("value", "")
        sent[tag.get("name")] = value
    return {name: value for name, value in (sent | edited).items() if name and value is not None}
