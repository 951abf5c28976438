# The first thing that runs in a container, in the image's own sh. It becomes the command.
# Its arguments: the job's variables' names, a batch job's folder of Slurm commands, what goes
# before PYTHONPATH, and the command.

# Apptainer reads its own images' variables. Enroot, which makes Pyxis's, keeps them in this file.
if [ ! -d /.singularity.d/env ]; then
    [ -r /etc/environment ] && while IFS= read -r gogh_line || [ -n "$gogh_line" ]; do
        gogh_name=${gogh_line%%=*} gogh_value=${gogh_line#*=}
        case $gogh_name in "$gogh_line" | '' | [0-9]* | *[!A-Za-z0-9_]*) continue ;; esac
        case " $1 HOME " in *" $gogh_name "*) continue ;; esac
        case $gogh_value in \"*\") gogh_value=${gogh_value#?} gogh_value=${gogh_value%?} ;; esac
        export "$gogh_name=$gogh_value"
    done </etc/environment
    # The GPU driver's libraries.
    if [ -d /.singularity.d/libs ]; then
        export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"
    fi
fi
if [ -n "$2" ]; then
    export PATH="$2:$PATH" SLURM_TASK_PID=$$
    # `srun` may not look into Apptainer's own process, but this one has the file open too.
    export GOGH_SLURM_ALLOCATION="/proc/$$/fd/${GOGH_SLURM_ALLOCATION##*/}"
fi
[ -z "$3" ] || export PYTHONPATH="$3${PYTHONPATH:+:$PYTHONPATH}"
shift 3
# A job or a step that is started from here would ask another node for this one's mounts.
unset APPTAINER_BIND SINGULARITY_BIND

# The submitter's machine chose the name of a script's Python.
if [ "$1" = python ] && ! command -v python >/dev/null && command -v python3 >/dev/null; then
    shift
    set -- python3 "$@"
fi
if ! command -v -- "$1" >/dev/null && [ ! -e "$1" ]; then
    printf '[gogh] The program %s was not found in the image.\n' "$1" >&2
    exit 127
fi
exec "$@"
