#!/bin/sh
# One task of a dlm run. Arguments: FOLDER ARRAY PYTHON PATH...
# A node that cannot see the run's folder can leave no message, so exit status 80+n names the nth path as missing.
folder=$1 array=$2 python=$3
shift 3

status=80
for path in "$@"; do
    [ -e "$path" ] || exit "$status"
    status=$((status + 1))
done

exec "$python" -m runner.pipeline.slurm.task "$folder" "$array" "$SLURM_ARRAY_TASK_ID" \
    >>"$folder/$array-$SLURM_ARRAY_TASK_ID.log" 2>&1
