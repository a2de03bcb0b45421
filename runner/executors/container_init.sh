# The first process of every container. It needs only a POSIX shell and sleep, and when it exits, all others end.
# Arguments: DEADLINE_S OWNER ENDING COUNT FOLDER... COMMAND...
# ENDING is `exit`, `keep` to stay, or `mark` to exit after marking the end of the output.
# Standard input is dlm's lease, standard output the job's log, and standard error carries the report at the end.
dlm_deadline=$1 dlm_owner=$2 dlm_ending=$3 dlm_count=$4
shift 4

end_job() {
    kill -USR1 $$
    kill -TERM -1
    sleep 0.5 || sleep 1
    kill -KILL -1
}

run_job() {
    shift "$dlm_count"
    (exec "$@") </dev/null 2>&1 3<&-
}

# In hundredths of a second.
read_clock() {
    read -r dlm_now _ </proc/uptime
    dlm_now=$((${dlm_now%.*} * 100 + 1${dlm_now#*.} - 100))
}

# Sort the job's processes into filters, which have a pipe for their input, and others that hold a pipe.
# It succeeds if any of them holds the output.
find_writers() {
    dlm_filters= dlm_others= dlm_writes=
    for dlm_process in /proc/[0-9]*; do
        case ${dlm_process#/proc/} in $$ | "$dlm_listener") continue ;; esac
        dlm_piped=
        for dlm_file in "$dlm_process"/fd/? "$dlm_process"/fd/??; do # from 100 on they are dlm's own
            [ -p "$dlm_file" ] && dlm_piped=$dlm_file
            [ "$dlm_file" -ef /proc/$$/fd/1 ] && dlm_piped=$dlm_file dlm_writes=1
        done
        if [ -p "$dlm_process/fd/0" ]; then
            dlm_filters="$dlm_filters $dlm_process"
        elif [ -e "$dlm_piped" ]; then # asked again, since it may just have ended
            dlm_others="$dlm_others ${dlm_process#/proc/}"
        fi
    done
    [ "$dlm_writes" ]
}

# Let them finish with the output. See `_drain` in support/supervisor.py, whose times and results these are.
drain() {
    while find_writers; do
        read_clock
        dlm_waited=$((dlm_now - dlm_ended))
        if [ "$dlm_waited" -ge 100 ] && [ "$dlm_others" ]; then
            [ "$dlm_output" = 0 ] && kill -TERM $dlm_others
            [ "$dlm_waited" -ge 150 ] && kill -KILL $dlm_others
            dlm_output=1
        fi
        sleep 0.01 || sleep 1
        if [ "$dlm_stopped" = 1 ]; then
            dlm_output=1
            [ "$dlm_filters" ] && dlm_output=2
            return
        elif [ "$dlm_waited" -ge 1000 ]; then
            dlm_output=1
            trap dlm_output=2 USR2
            for dlm_process in $dlm_filters; do
                ({ read -r dlm_line || [ "$dlm_line" ]; } <"$dlm_process/fd/0" && kill -USR2 $$) >/dev/null &
            done
            sleep 1
            return
        fi
    done
}

[ -d "$HOME" ] || mkdir -p "$HOME"
dlm_stopped=0 dlm_output=0
trap dlm_stopped=1 USR1
exec 3<&0
(trap '' HUP INT TERM; read -r _ <&3; end_job) >/dev/null 2>&1 &
dlm_listener=$!
if [ "$dlm_deadline" != 0 ]; then
    (trap '' HUP INT TERM; exec 3<&-; sleep "$dlm_deadline" && end_job) >/dev/null 2>&1 &
fi
read_clock
dlm_began=$dlm_now
run_job "$@" 2>/dev/null
dlm_status=$?
read_clock
dlm_ended=$dlm_now dlm_cut_short=$dlm_stopped
[ "$dlm_cut_short" = 1 ] || drain 2>/dev/null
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
    chown -hR "$dlm_owner" "$1" 2>/dev/null # where the job's user may not, dlm does it afterwards
    shift
    dlm_count=$((dlm_count - 1))
done

echo "dlm-report $dlm_status $dlm_oom_kills $dlm_cut_short $(((dlm_ended - dlm_began) * 10)) $dlm_output" >&2
# A job that was stopped may have filled the pipe, and then this would wait for dlm.
[ "$dlm_ending$dlm_stopped" = mark0 ] && printf '\036dlm-end\036'
while [ "$dlm_ending" = keep ]; do sleep 86400 || break; done >/dev/null 2>&1
exit "$dlm_status"
