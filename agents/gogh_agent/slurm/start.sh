# Starts the command of bin/ that reads this. It needs only the standard library of Python 3.9.
# Each name begins with GOGH_, since one that the user has exported would reach their job changed.
GOGH_PACKAGES=${BASH_SOURCE[0]%/*}/../..

gogh_start() {
    [ -x "$GOGH_PYTHON" ] || return
    exec "$GOGH_PYTHON" -I -S "$GOGH_PACKAGES/gogh_client/slurm/__main__.py" "$GOGH_COMMAND" "$@"
}

# The job's, then that of the environment or checkout that holds the package, then any by its name.
GOGH_PYTHON=${GOGH_SLURM_PYTHON-} gogh_start "$@"
if [[ $GOGH_PACKAGES =~ ^(.*)/lib(64)?/(python3\.[0-9]+)/site-packages/ ]]; then
    GOGH_PYTHON=${BASH_REMATCH[1]}/bin/${BASH_REMATCH[3]} gogh_start "$@"
fi
if [ -f "$GOGH_PACKAGES/pyproject.toml" ]; then
    GOGH_PYTHON=$GOGH_PACKAGES/../.venv/bin/python gogh_start "$@"
fi
for GOGH_PYTHON in /usr/bin/python3.{9..19}; do
    gogh_start "$@"
done
for GOGH_PYTHON in python3.{9..19}; do
    GOGH_PYTHON=$(type -P "$GOGH_PYTHON") gogh_start "$@"
done
echo "$GOGH_COMMAND: error: Found no Python 3.9 or later. Name one in GOGH_SLURM_PYTHON." >&2
exit 1
