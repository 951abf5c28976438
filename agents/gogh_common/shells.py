"""What the client and the node agree on about a job's shell and its terminal."""

# A submitter's $SHELL may be missing on the node, and a service account's refuses logins.
START_SHELL = 'export SHELL="$(grep -sxFm1 "$SHELL" /etc/shells || echo /bin/bash)"; exec "$SHELL"'
# Such as 24x80: the size that a job's terminal has before anyone has attached.
SIZE_VARIABLE = "GOGH_TERMINAL_SIZE"
