# The first process of every container. It needs only a POSIX shell and sleep, and when it exits, all others end.
# Arguments: DEADLINE_S OWNER KEEP COUNT FOLDER... COMMAND...
# Standard input is dlm's lease, standard output the job's log, and standard error carries the report at the end.
dlm_deadline=$1 dlm_owner=$2 dlm_keep=$3 dlm_count=$4
shift 4

end_job() {
    kill -TERM -1
    sleep 0.5 || sleep 1
    kill -KILL -1
}

run_job() {
    shift "$dlm_count"
    (exec "$@") </dev/null 2>&1 3<&-
}

[ -d "$HOME" ] || mkdir -p "$HOME"
exec 3<&0
(trap '' HUP INT TERM; read -r _ <&3; end_job) >/dev/null 2>&1 &
if [ "$dlm_deadline" != 0 ]; then
    (trap '' HUP INT TERM; sleep "$dlm_deadline" && end_job) >/dev/null 2>&1 &
fi
run_job "$@" 2>/dev/null
dlm_status=$?
kill -KILL -1 2>/dev/null

# The engine's OOMKilled flag is lost with the container, and Podman does not always set it:
# https://github.com/podman-container-tools/podman/pull/17756
dlm_oom_kills=0
for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ -r "$file" ] || continue
    while read -r key value; do
        [ "$key" = oom_kill ] && dlm_oom_kills=$value
    done <"$file"
done

while [ "$dlm_count" -gt 0 ]; do
    chown -hR "$dlm_owner" "$1"
    shift
    dlm_count=$((dlm_count - 1))
done

echo "dlm-report $dlm_status $dlm_oom_kills" >&2
while [ "$dlm_keep" = 1 ]; do sleep 86400 || break; done >/dev/null 2>&1
exit "$dlm_status"
