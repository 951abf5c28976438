"""The `gogh` command on a real pseudo-terminal, as a person would use it."""

import re
import signal

import pexpect

from tests.support.stack import BIN

PROMPT = "ready> "


class Terminal(pexpect.spawn):
    """Use one as a context manager."""

    def __init__(self, stack, *words, program=BIN / "gogh", environment=None, **options):
        variables = {"GOGH_URL": stack.url, "GOGH_TOKEN": stack.token, **stack.environment}
        variables.update({"TERM": "xterm", "SHELL": "/bin/bash", **(environment or {})})
        options = {"timeout": 60, "dimensions": (30, 100), "cwd": stack.home, **options}
        # A test run in the background inherits that Ctrl-C is ignored, which no terminal does.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        words = [str(word) for word in words]
        super().__init__(str(program), words, env=variables, encoding="utf-8", **options)
        self.delaybeforesend = None

    def job_id(self):
        self.expect(r"Job (\d+): http")
        return int(self.match[1])

    def open_prompt(self):
        """Whatever the account's start-up files make of the prompt, it becomes `PROMPT`."""
        self.expect(r"[$#] ")
        self.sendline("unset PROMPT_COMMAND HISTFILE; PS1='rea''dy> '")
        self.expect_exact(PROMPT)

    def ask(self, command):
        """What a command prints at the prompt."""
        self.sendline(command)
        self.expect_exact(PROMPT)
        return plain(self.before).partition("\n")[2].strip()

    def exit_code(self):
        self.expect(pexpect.EOF)
        self.close()
        return self.exitstatus if self.signalstatus is None else 128 + self.signalstatus


def plain(text):
    return re.sub(r"\x1b(\[[0-9;?]*[A-Za-z]|\][^\a]*\a)|\r", "", text)
