"""What a command line says of its job: the program, the batch size and the other arguments."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from scheduler.formats.limits import MAX_MODEL_LENGTH
from scheduler.identity.commands import call_of, steps_of
from scheduler.identity.config_files import MOST_SETTINGS, settings_in
from scheduler.identity.relevance import EVALUATION, Relevance, relevance

_LONGEST_VALUE = 100
_BATCH_KEY = re.compile(r"(?:.*[._])?(?:batch_?size(?:_per_\w+)?|bs|bsz)|batch|b")
_CONFIG_KEY = re.compile(r"conf|cfg|param|arg|opt|setting|recipe|deepspeed|model|^[cf]$|^[0-9]+$")
_BATCH_SIZE = re.compile(r"[0-9]{1,9}")
_OVERRIDE = re.compile(r"[+~]{0,2}[A-Za-z_][\w./@-]*=.*", re.DOTALL)
# A dash and a letter, or a name as detectron2 and other users of yacs take it.
_FLAG = re.compile(r"--?[A-Za-z].*|[A-Z]+[._][A-Z0-9._]+", re.DOTALL)
_NUMBER = re.compile(r"-?[0-9.]+(?:e-?[0-9]+)?")
_SWITCH = re.compile(r"(?:no|use|do|disable|overwrite)_.*|verbose|quiet|v|q|wandb|amp|fp16|bf16")
# A folder that is named after its job or its time, such as /scratch/1234567 or /tmp/tmpk2x9q_3a.
_TEMPORARY_FOLDER = re.compile(r"(?<=/)(?:[^/]*[0-9]{5}[^/]*|tmp[\w.]{6,})(?=/)")


@dataclass(frozen=True)
class Invocation:
    """`path` is the program's file without ".py", or empty if that is not known.

    `arguments` has the settings of its config files too, and nothing that never matters: no seed,
    output folder or secret. Those without a name are numbered from 1.
    """

    program: str
    path: str = ""
    is_module: bool = False
    batch_size: int = 0
    arguments: Mapping[str, str] = field(default_factory=dict)


def invocation_of(
    command: Sequence[str], directory: str = "", files: Mapping[str, str] | None = None
) -> Invocation:
    """`files` has the text of files that the command names, by the name that it gives them."""
    call, files = call_of(command, directory), files or {}
    stated, configured = [], []
    for key, value in _arguments(call.words):
        name = value.removeprefix("@")
        if name in files and _is_config(key, name):
            configured += [(_key(each), text) for each, text in settings_in(name, files[name])]
        else:
            stated.append((key, value))
    if not call.program.endswith(".py"):
        scripts = (text for name, text in files.items() if name.rpartition("/")[2] == call.program)
        stated += [("script", _digest_of_script(text)) for text in scripts]
    sizes = [
        (key, value)
        for key, value in [*stated, *configured]
        if _BATCH_KEY.fullmatch(key) and _BATCH_SIZE.fullmatch(value) and not EVALUATION.search(key)
    ]
    arguments = _kept([*configured, *stated])
    if sizes:
        arguments.pop(sizes[0][0], None)
    batch_size = int(sizes[0][1]) if sizes else 0
    program = call.program[:MAX_MODEL_LENGTH]
    return Invocation(program, call.path, call.is_module, batch_size, arguments)


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]


def _is_config(key: str, name: str) -> bool:
    """A JSON file is as often data or results."""
    if relevance(key, "") is Relevance.NEVER:
        return False
    return not name.lower().endswith(".json") or bool(_CONFIG_KEY.search(key))


def _arguments(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """A flag takes the word after it, and any numbers after that. A switch has an empty value."""
    waiting, unnamed = list(reversed(words[:MOST_SETTINGS])), 0
    while waiting:
        word = waiting.pop()
        if _OVERRIDE.fullmatch(word) or (_FLAG.fullmatch(word) and "=" in word):
            name, _, value = word.partition("=")
            yield _key(name), value
        elif _FLAG.fullmatch(word):
            key, values = _key(word), []
            if waiting and _is_value(waiting[-1], key):
                values.append(waiting.pop())
                while waiting and _NUMBER.fullmatch(waiting[-1]) and not _BATCH_KEY.fullmatch(key):
                    values.append(waiting.pop())
            yield key, ",".join(values)
        elif word != "--":
            unnamed += 1
            yield str(unnamed), word


def _is_value(word: str, key: str) -> bool:
    if _SWITCH.fullmatch(key):
        return word.lower() in ("true", "false", "0", "1")
    return key == "code" or not (re.match(r"--?[A-Za-z]", word) or _OVERRIDE.fullmatch(word))


def _key(name: str) -> str:
    """One spelling for --batch-size, --batchSize and +batch_size."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[:_LONGEST_VALUE].lstrip("-+~"))
    return re.sub(r"[^a-z0-9._]", "_", words.lower().replace("/", "."))


def _kept(pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    kept = {}
    for key, value in pairs[-MOST_SETTINGS:]:
        if relevance(key, value) is not Relevance.NEVER:
            is_plain = len(value) <= _LONGEST_VALUE and value.isprintable() and "@" not in value
            text = value[:1000].removeprefix("./")
            kept[key] = _TEMPORARY_FOLDER.sub("*", text) if is_plain else f"@{digest(value)}"
    return kept


def _digest_of_script(text: str) -> str:
    """It stays the same when a comment, a seed or a learning rate in the script changes."""
    steps = (_arguments(step) for step in steps_of(text[:100_000]))
    ignored = (Relevance.NEVER, Relevance.UNLIKELY)
    return digest([pair for step in steps for pair in step if relevance(*pair) not in ignored])
