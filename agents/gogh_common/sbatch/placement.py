"""Turns the options that choose a job's nodes into the API's fields."""

from __future__ import annotations

from collections.abc import Mapping

from gogh_common import hostlist
from gogh_common.sbatch.options import Option

# A reservation or a cluster is a named set of nodes too, so an admin gives them that feature.
FEATURE_OPTIONS = ("constraint", "reservation", "clusters")

_THIS_CLUSTER = {"gogh", "all"}


def fields(options: Mapping[str, Option]) -> dict[str, str]:
    """An empty value asks for nothing, and so lifts the script's."""
    found = {
        "partition": _value(options, "partition"),
        "constraint": _constraint(options),
        **{name: hosts(options[name]) for name in ("nodelist", "exclude") if name in options},
    }
    return {name: text for name, text in found.items() if text}


def listed_nodes(options: Mapping[str, Option]) -> int:
    return len(hostlist.expand(hosts(options["nodelist"]))) if "nodelist" in options else 0


def hosts(option: Option) -> str:
    """A list with each host once. A value with a / in it names a file of hosts."""
    text = option.value or ""
    if option.name == "nodefile" and "/" not in text:
        text = f"./{text}"
    try:
        names = list(dict.fromkeys(hostlist.of_option(text)))
    except OSError as error:
        raise option.error(f"names a file that cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise option.error("names a file that is not text.") from None
    except ValueError as error:
        raise option.error(f"must name hosts, as in gpu[01-04],gpu07. {error}.") from None
    if "/" in text and not names and option.name != "exclude":
        raise option.error("names a file with no host in it.")
    return hostlist.compress(names)


def _constraint(options: Mapping[str, Option]) -> str:
    """Operators are read from left to right, so each further term holds for all before it."""
    terms = [_value(options, "constraint")]
    for name in FEATURE_OPTIONS[1:]:
        names = _value(options, name).split(",")
        if name != "clusters" or _THIS_CLUSTER.isdisjoint(names):
            terms.append(f"({'|'.join(names)})" if len(names) > 1 else names[0])
    return "&".join(filter(None, terms))


def _value(options: Mapping[str, Option], name: str) -> str:
    return (options[name].value or "").strip() if name in options else ""
