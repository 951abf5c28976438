"""What the words of a line say: what a number counts, and whether the work is training."""

from __future__ import annotations

import re
from enum import IntEnum

STEPS = "steps"
SAMPLES = "samples"
EPOCHS = "epochs"


class Kind(IntEnum):
    """How a counter is shown. Of two that count the same work, the higher is taken."""

    EPOCH = 0
    UNKNOWN_WORD = 1
    TOKENS = 2
    SAMPLES = 3
    UNNAMED = 4
    FRACTION = 5
    BATCH = 6
    ITERATION = 7
    STEP = 8
    UPDATE = 9
    BAR = 10


class Evidence(IntEnum):
    """How sure it is that a counter counts training. An evaluation may show a loss too."""

    NONE = 0
    NAME = 1
    LOSS = 2
    SURE = 3


_NAMES = {
    word: (kind, unit)
    for kind, unit, words in [
        (Kind.UPDATE, STEPS, "update updates upd globalstep gstep"),
        (Kind.STEP, STEPS, "step steps nsteps stp"),
        (Kind.ITERATION, STEPS, "it its itr iter iters niter iteration iterations"),
        (Kind.BATCH, STEPS, "batch batches minibatch minibatches microstep tick round generation"),
        (Kind.SAMPLES, SAMPLES, "samples examples images imgs sentences sequences seqs"),
        (Kind.SAMPLES, "timesteps", "timestep timesteps envsteps"),
        (Kind.SAMPLES, "frames", "frames"),
        (Kind.TOKENS, "tokens", "tokens toks ntokens"),
        (Kind.TOKENS, "words", "words"),
        (Kind.EPOCH, EPOCHS, "epoch epochs ep"),
        (Kind.EPOCH, "episodes", "episode episodes"),
    ]
    for word in words.split()
}
# After a counter's name, these leave its meaning as it is.
_SUFFIX = re.compile(
    r"idx|index|id|no|nr|num|number|count|seen|done|completed|consumed|processed|trained|sampled"
    r"|total|lifetime|so|far"
)
# Before one, these make it a setting, a rate or a record.
_QUALIFIER = re.compile(r"per|fps|max|min|best|skipped|warmup|avg|mean|average|every|remaining|nan")
_NO_PROGRESS = re.compile(
    r"time|times|timestamp|ts|t|elapsed|wall|walltime|runtime|uptime|duration|eta|etc|left|remaining"
    r"|[mun]?s|secs?|seconds?|mins?|minutes?|h|hours?|days?|date|clock|percent|pct"
    r"|mem|memory|v?ram|rss|allocated|reserved|peak|cached?|[kmgt]i?b|bytes?|size|len|length"
    r"|used|usage|free|blocks?|slots?"
    r"|id|[ptu]id|rank|gpus?|cuda|node|port|line|seed|version|worker|thread|job|temp|power|util"
    r"|lr|rate|scale|norm|loss|acc|accuracy|correct|score|reward|return|[fstw]ps|speed|throughput"
    r"|patience|counter|retry|retries|attempt|trial|fold|stage|phase|errors?|buffer|queue"
    r"|files?|shards?|chunks?|parts?|layers?|objects?|token|warmup|checkpoint|ckpt"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PATH = re.compile(r"(?<![^\s\[(:])(?:[\w.#-]+\.(?:py|cc|cpp)\b|\.?/[\w.#/-]+)")

_EVALUATION = r"(?:val|valid|validat[a-z]+|dev|eval|evaluat[a-z]+|test|testing)"
_METRIC = r"(?:loss|acc|err|ppl|perplexity|score|f1|auc|rmse|mae|mse|bleu|wer|metric)"
# Not where it names a figure, as in "val loss 0.3" or "test: 0.91", nor a host, as in "dev-7".
_EVALUATING = re.compile(
    rf"(?i:(?<![a-z])(?!dev[-.#])(?:{_EVALUATION}|sanity|predict[a-z]*|inference)"
    rf"(?:\b|(?=_(?:step|iter|batch|epoch)))(?![ /-]?{_METRIC}|[/-][a-z#]+[:=] ?~|['\"]:)"
    r"(?! *[:=]? *(?:\d*\.\d|~|# ?(?:fps|m?s)\b)))|\bCV\b|\bmAP\b"
)
_CHORE = re.compile(
    r"(?i)^\W*(?:download|upload|load|fetch|extract|unpack|resolv|sav(?:e|ing)|scann|cach"
    r"|pre-?process|prepar|tokeniz|index|convert|map\b|filter)"
    r"|\b(?:(?:down|up|pre)?load|fetch|extract|unpack|resolv|sav|scann|cach|pre-?process|prepar"
    r"|tokeni[sz]|index|convert|cast|group|filter|copy|receiv|compress|install|compil|captur"
    r"|calibrat|wait|retry|writ|read)(?:ing|ed)\b(?![ _]?(?:time|[:=] *(?:\d*\.\d|~)))"
    r"|\b(?:generating \w+ split|running tokenizer|finding best|wrote)\b"
    r"|\bwarm(?:.?up|ing)(?:\b|(?=_(?:step|iter)))(?!['\"]?[:=] *(?:true|false|~))"
)
_TRAIN = re.compile(
    r"(?i)(?<![a-z])(?:pre-?)?(?:train(?:ing)?|fine-?tun(?:e|ing))(?![a-z])"
    r"(?![ _-]?(?:data|set|split|file|image|example|sample|token))"
)
_MARKED_EVALUATION = re.compile(rf"(?i)[\"'\[(=]{_EVALUATION}(?:[\"'\])](?! *[:=])|,|\s|$)")
_EVALUATION_METRIC = re.compile(rf"(?i)(?<![a-z]){_EVALUATION}(?:_[\d#])?[ _/.-]?[a-z_]*")
_OPTIMIZER = re.compile(r"(?i)(?<![a-z])(?:lr|learning.?rate|grad|gnorm|mfu)(?![a-z])")
_LOSS = re.compile(
    r"(?i)loss|(?<![a-z])(?:epoch|ppl|xent|nll|cost|reward|episodic|elbo|r?mse|learn)(?![a-z])"
)
_BYTES = re.compile(r"[#~] ?[kKMGT]?i?B\b|[kKMG]i?B/s|\bbytes\b")
_REQUESTS = re.compile(r"(?i:(?<![a-z])(?:reqs?|requests?|https?)(?![a-z]))|\b(?:GET|POST)\b")


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def counter_named(words: list[str]) -> tuple[Kind, str] | None:
    """The kind and unit of a counter whose name ends in these words."""
    while len(words) > 1 and _SUFFIX.fullmatch(words[-1]):
        words = words[:-1]
    if not words or words[-1] not in _NAMES:
        return None
    kind, unit = _NAMES.get("".join(words[-2:])) or _NAMES[words[-1]]
    is_optimizers = len(words) > 1 and words[-2] in ("optimizer", "optim", "opt")
    return (Kind.UPDATE if is_optimizers else kind), unit


def is_no_progress(words: list[str]) -> bool:
    """Whether a number with this name is a time, a size, an id, a setting or a result."""
    if counter_named(words):
        return any(map(_QUALIFIER.fullmatch, words[-3:]))
    return any(map(_NO_PROGRESS.fullmatch, words[-2:]))


def is_aside(head: str, tail: str = "") -> bool:
    """Whether the text before and after a counter says evaluation, or a chore such as loading."""
    head = _PATH.sub(" ", head)
    # A run may be called "test", but an evaluation has no learning rate.
    is_optimizing = _OPTIMIZER.search(tail) is not None
    found = [*_CHORE.finditer(head), *([] if is_optimizing else _EVALUATING.finditer(head))]
    if found:
        # The last word decides, since a logger's name comes first and may be anything.
        after = head[max(match.end() for match in found) :]
        return not _TRAIN.search(re.sub(r"^[a-zA-Z ]*", "", after))
    if _MARKED_EVALUATION.search(tail):
        return True
    return evidence_in(head + tail) is Evidence.NONE and bool(
        _CHORE.search(f"tail {tail}") or _EVALUATING.match(tail.lstrip(" :|-])"))
    )


def mentions_evaluation(line: str) -> bool:
    return _EVALUATION_METRIC.search(_PATH.sub(" ", line)) is not None


def evidence_in(line: str) -> Evidence:
    line = _EVALUATION_METRIC.sub(" ", _PATH.sub(" ", line))
    if _TRAIN.search(line) or _OPTIMIZER.search(line):
        return Evidence.SURE
    return Evidence.LOSS if _LOSS.search(line) else Evidence.NONE


def shows_training_loss(line: str) -> bool:
    return "loss" in line.lower() and not mentions_evaluation(line)


def is_about_bytes(shape: str) -> bool:
    return _BYTES.search(shape) is not None


def is_about_requests(shape: str) -> bool:
    return _REQUESTS.search(shape) is not None
